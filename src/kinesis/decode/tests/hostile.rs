//! No bytes make the event decoder panic, allocate out of proportion, or pass off a broken frame.

use proptest::prelude::*;
use proptest::sample::Index;

use super::spelling::Speller;
use super::{Event, event, ours};

/// Overwrites, removes or repeats some stretches of `bytes`.
pub fn mangle(mut bytes: Vec<u8>, edits: &[(Index, u8, u8)]) -> Vec<u8> {
    for &(at, kind, byte) in edits {
        let at = at.index(bytes.len() + 1);
        let stretch = at..bytes.len().min(at + usize::from(byte % 16) + 1);
        let replacement = match kind % 4 {
            0 => vec![byte],
            1 => vec![b"\"\\{}[]:,un0"[usize::from(byte) % 11]],
            2 => Vec::new(),
            _ => bytes[stretch.clone()].repeat(40),
        };
        bytes.splice(stretch, replacement);
    }
    bytes
}

pub fn assert_in_proportion(input: &[u8], work: impl FnOnce()) {
    let most = allocation_counter::measure(work).bytes_max;
    assert!(most <= 32 * input.len() as u64 + 1024, "{most} bytes for an input of {}", input.len());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn mangled_json_is_decoded_or_refused(seed: u64, edits in prop::collection::vec(any::<(Index, u8, u8)>(), 1..6)) {
        let json = mangle(Speller::new(seed).event().into_bytes(), &edits);
        assert_in_proportion(&json, || drop(Event::decode(&json)));
    }

    #[test]
    fn json_that_is_cut_short_is_refused(seed: u64, len: Index) {
        let json = Speller::new(seed).event().into_bytes();
        assert!(Event::decode(&json[..len.index(json.len())]).is_err());
    }

    #[test]
    fn any_headers_under_right_checksums_are_decoded_or_refused(body: Vec<u8>, headers_len: u8) {
        let mut frame = [body.len() as u32 + 16, headers_len.into()].map(u32::to_be_bytes).concat();
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        frame.extend(body);
        frame.extend(crc32fast::hash(&frame).to_be_bytes());
        assert_in_proportion(&frame, || drop(super::super::Message::decode(&frame)));
    }

    #[test]
    fn a_frame_with_a_flipped_bit_or_a_cut_is_a_failure(seed: u64, at: Index, bit in 0..8u8, cut: bool) {
        let mut frame = event("SubscribeToShardEvent", Speller::new(seed).event().as_bytes());
        let at = at.index(frame.len());
        if cut { frame.truncate(at.max(1)) } else { frame[at] ^= 1 << bit }
        let (pages, failure) = ours(vec![frame.into()]);
        assert!(pages.is_empty() && failure.is_some());
    }
}

#[test]
fn a_huge_length_is_refused_before_anything_is_reserved() {
    let mut prelude = [u32::MAX, 0].map(u32::to_be_bytes).concat();
    prelude.extend(crc32fast::hash(&prelude).to_be_bytes());
    assert!(ours(vec![prelude.into()]).1.unwrap().to_string().contains("longer than 32 MiB"));
}

#[test]
fn deep_nesting_needs_no_stack() {
    let json = format!(r#"{{"X":{}{}}}"#, "[".repeat(1 << 20), "]".repeat(1 << 20));
    assert!(Event::decode(json.as_bytes()).is_ok());
}
