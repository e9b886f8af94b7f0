//! Sharing one limit on disk among logs, each of which fills whatever it is given.
//!
//! Half of the limit makes up the logs' floors. A log that has used little lends the rest of its even
//! share to the others, and gets it back as it grows, since they then delete their oldest segments.

/// One log, as it stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DiskUse {
    pub bytes: u64,
    pub limit: u64,
}

/// Each log's new limit. No floor is below `least`.
pub(super) fn share(total: u64, least: u64, logs: &[DiskUse]) -> Vec<u64> {
    let even = total / logs.len().max(1) as u64;
    let floor = (even / 2).max(least).min(even);
    // A log can double before the next look without meeting its limit.
    let wants = logs.iter().map(|log| log.bytes.saturating_mul(2).max(floor));
    let fair = fair_shares(total, &Vec::from_iter(wants));

    // A log that cannot delete yet still has its bytes, so no other is given those.
    let held = logs.iter().zip(&fair).map(|(log, &it)| log.limit.min(it).max(log.bytes).max(floor));
    let held = Vec::from_iter(held);
    let mut free = total.saturating_sub(held.iter().sum());
    let grant = |(held, fair): (u64, u64)| {
        let more = fair.saturating_sub(held).min(free);
        free -= more;
        (held + more).min(fair)
    };
    held.into_iter().zip(fair).map(grant).collect()
}

/// The smallest wants are met first, and what is left over is split evenly.
fn fair_shares(total: u64, wants: &[u64]) -> Vec<u64> {
    let mut order = Vec::from_iter(0..wants.len());
    order.sort_by_key(|&log| wants[log]);
    let (mut shares, mut left) = (vec![0; wants.len()], total);
    for (served, log) in order.into_iter().enumerate() {
        shares[log] = wants[log].min(left / (wants.len() - served) as u64);
        left -= shares[log];
    }
    shares.into_iter().map(|share| share + left / wants.len() as u64).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits<const N: usize>(logs: [(u64, u64); N]) -> Vec<u64> {
        share(1200, 10, &logs.map(|(bytes, limit)| DiskUse { bytes, limit }))
    }

    #[test]
    fn a_full_log_borrows_all_but_the_floors_of_the_others_and_gives_it_back_as_they_grow() {
        assert_eq!(limits([(0, 0)]), [1200]);
        assert_eq!(limits([(0, 0); 3]), [400; 3]);
        assert_eq!(limits([(400, 400), (5, 400), (5, 400)]), [800, 200, 200]);
        assert_eq!(limits([(800, 800), (200, 200), (5, 200)]), [600, 200, 200]);
        assert_eq!(limits([(600, 600), (200, 200), (5, 200)]), [600, 400, 200]);
    }

    proptest::proptest! {
        #[test]
        fn logs_that_grow_and_delete_as_they_like_keep_their_floors_and_stay_within_the_total(
            steps in proptest::collection::vec((0..4usize, 0..1200u64), 0..100),
        ) {
            let mut logs = [DiskUse { bytes: 0, limit: 0 }; 4];
            for (log, wanted) in steps {
                for (limit, log) in share(1200, 10, &logs).into_iter().zip(&mut logs) {
                    log.limit = limit;
                }
                logs[log].bytes = wanted.min(logs[log].limit.max(logs[log].bytes));
                assert!(logs.iter().all(|log| log.limit >= 150), "{logs:?}");
                assert!(logs.iter().map(|log| log.bytes).sum::<u64>() <= 1200, "{logs:?}");
            }
        }
    }
}
