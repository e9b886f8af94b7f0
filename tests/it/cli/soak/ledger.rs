//! Checking a processor's records as they come, in constant memory.

use std::collections::HashMap;

/// The key of the records that one processor refuses.
pub const POISON: &str = "poison";

/// A record's data starts with its key, and with how many records of that key came before it.
#[derive(Default)]
pub struct Ledger {
    next: HashMap<String, u64>,
    pub repeats: u64,
    /// A panic on a server's thread would only fail one call.
    first_fault: Option<String>,
}

impl Ledger {
    pub fn note(&mut self, text: &str) {
        let mut words = text.split(' ');
        let next = self.next.entry(words.next().unwrap_or_default().into()).or_default();
        match words.next().and_then(|count| count.parse::<u64>().ok()) {
            Some(count) if count == *next => *next += 1,
            Some(count) if count < *next => self.repeats += 1,
            _ => _ = self.first_fault.get_or_insert(format!("{text:.30} came before its {next}")),
        }
    }

    /// How many different records have come. Fails if one came before an earlier one of its key.
    #[track_caller]
    pub fn handled(&self, processor: &str) -> u64 {
        assert_eq!(self.first_fault, None, "processor {processor}");
        self.next.values().sum()
    }
}

#[test]
fn the_ledger_counts_a_repeat_and_notices_a_record_that_is_passed() {
    let mut ledger = Ledger::default();
    ["a 0 ..", "b 0 ..", "a 1 ..", "a 0 .."].iter().for_each(|text| ledger.note(text));
    assert_eq!((ledger.handled("p"), ledger.repeats), (3, 1));
    ledger.note("b 2 ..");
    assert!(ledger.first_fault.is_some());
}
