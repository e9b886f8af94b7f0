//! Opens, reads and repairs segments that have right checksums around any content.

#![no_main]
#![allow(dead_code, reason = "the tests use the rest of these modules")]

#[path = "../../tests/it/hostile/forge.rs"]
mod forge;
#[path = "../../tests/it/sim/mod.rs"]
mod sim;
#[path = "../../tests/it/support.rs"]
mod support;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    forge::exercise(&forge::decode(input));
});
