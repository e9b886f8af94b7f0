//! No bytes on disk cause a panic, an endless loop or an allocation out of proportion.

mod forge;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use forge::{Fate, Part, exercise};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::*;

static SAMPLE: LazyLock<Vec<Part>> = LazyLock::new(forge::sample);

/// The numbers at which arithmetic goes wrong, as they are encoded.
fn extremes() -> Vec<Vec<u8>> {
    let numbers = [0, 1, u32::MAX.into(), (1 << 62) - 1, 1 << 63, u64::MAX];
    numbers.iter().map(|number| postcard::to_stdvec(number).unwrap()).collect()
}

/// Each file is named for what the log makes of it.
#[test]
fn inputs_kept_from_the_fuzzer_are_opened_repaired_or_refused_and_do_no_harm() {
    let mut fates = BTreeSet::new();
    for (path, input) in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/inputs")) {
        let fate = exercise(&forge::decode(&input));
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name.starts_with(&format!("{fate:?}-")), "{name} is now {fate:?}");
        fates.insert(fate);
    }
    assert_eq!(fates, [Fate::Opened, Fate::OpenedAfterRepair, Fate::Refused].into());
}

#[test]
fn a_table_may_give_any_offset_length_or_index() {
    for (i, (_, body)) in SAMPLE.iter().enumerate().filter(|(_, (kind, _))| *kind == 5).take(1) {
        for at in 0..body.len() {
            for extreme in extremes() {
                let mut parts = SAMPLE.clone();
                let len = body[at..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
                parts[i].1.splice(at..at + len, extreme);
                // Keeps the summary's note of this frame's length right.
                let summary = parts.iter().position(|(kind, _)| *kind == SUMMARY).unwrap();
                let [old, new] = [body.len(), parts[i].1.len()].map(|len| len as u8 + 16);
                let noted = parts[summary].1.iter().position(|byte| *byte == old).unwrap();
                parts[summary].1[noted] = new;
                exercise(&parts);
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::cases(400))]

    #[test]
    fn frames_may_hold_anything(
        edits in prop::collection::vec(
            (any::<Index>(), any::<Index>(), prop_oneof![
                prop::sample::select(extremes()),
                prop::collection::vec(any::<u8>(), 0..3),
            ]),
            1..4,
        ),
    ) {
        let mut parts = SAMPLE.clone();
        for (part, place, bytes) in edits {
            let body = &mut part.get_mut(&mut parts).1;
            let at = place.index(body.len() + 1);
            body.splice(at..body.len().min(at + 1), bytes);
        }
        exercise(&parts);
    }

    #[test]
    fn frames_may_come_in_any_order(moves in prop::collection::vec(any::<(Index, Index, bool)>(), 1..4)) {
        let mut parts = SAMPLE.clone();
        for (from, to, copy) in moves {
            let from = from.index(parts.len());
            let part = if copy { parts[from].clone() } else { parts.remove(from) };
            parts.insert(to.index(parts.len()), part);
        }
        exercise(&parts);
    }
}

#[test]
#[ignore = "writes the fuzzer's first input"]
fn seed_the_fuzzer() {
    let encode =
        |(kind, body): &Part| [&[*kind][..], &(body.len() as u16).to_le_bytes(), body].concat();
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus/segments");
    std::fs::create_dir_all(&corpus).unwrap();
    std::fs::write(corpus.join("sample"), SAMPLE.iter().flat_map(encode).collect::<Vec<_>>())
        .unwrap();
}
