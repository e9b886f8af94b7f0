//! How long a call may take. A short deadline gets past a call that hangs, and only a longer one
//! gets through to a service that is slow.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Debug)]
pub(crate) struct Deadlines {
    first: Duration,
    /// The operations that have been slow: each one's deadline, and when it was last needed.
    longer: Mutex<HashMap<&'static str, (Duration, Instant)>>,
}

impl Deadlines {
    pub fn new(first: Duration) -> Self {
        Self { first, longer: Mutex::default() }
    }

    /// By default this is KCL's: 60 s to list shards or to subscribe, and otherwise 30 s.
    fn longest(&self, operation: &str) -> Duration {
        self.first * if matches!(operation, "ListShards" | "SubscribeToShard") { 6 } else { 3 }
    }

    pub fn of(&self, operation: &str, now: Instant) -> Duration {
        let longer = self.longer.lock().get(operation).copied();
        // This outlasts the wait for the next shard discovery.
        let longer = longer.filter(|(_, needed)| now - *needed < self.first * 12);
        longer.map_or(self.first, |(limit, _)| limit)
    }

    /// Notes that a call with this `limit` ended, one way or the other, after `took`.
    pub fn note(&self, operation: &'static str, limit: Duration, took: Duration, now: Instant) {
        if took >= self.first {
            let next = if took >= limit { (limit * 2).min(self.longest(operation)) } else { limit };
            self.longer.lock().insert(operation, (next, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_doubles_up_to_kcls_and_falls_back_once_no_call_is_slow() {
        let (seconds, now) = (Duration::from_secs, Instant::now());
        let deadlines = Deadlines::new(seconds(10));
        let time_out = |operation| {
            let limit = deadlines.of(operation, now);
            deadlines.note(operation, limit, limit, now);
            limit.as_secs()
        };
        assert_eq!(["GetRecords"; 4].map(time_out), [10, 20, 30, 30]);
        assert_eq!(["ListShards"; 5].map(time_out), [10, 20, 40, 60, 60]);
        deadlines.note("GetRecords", seconds(30), seconds(15), now + seconds(100));
        deadlines.note("ListShards", seconds(60), seconds(1), now + seconds(100));
        let later = ["GetRecords", "ListShards"].map(|it| deadlines.of(it, now + seconds(150)));
        assert_eq!(later, [seconds(30), seconds(10)]);
    }
}
