//! A host's limits, as they were given.

use crate::budget::{Budgets, DEFAULT_DISK, DEFAULT_MEMORY, MAX_MEMORY, MIN_DISK, MIN_MEMORY};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostLimits {
    pub max_memory: Option<u64>,
    pub max_disk: Option<u64>,
}

impl HostLimits {
    pub fn check(self) -> Result<()> {
        let sizes =
            [("max-memory", self.max_memory, MIN_MEMORY), ("max-disk", self.max_disk, MIN_DISK)];
        for (name, value, least) in sizes {
            if let Some(value) = value.filter(|&value| value < least) {
                let least = least >> 20;
                let message =
                    format_args!("{name} is {value} bytes; it must be at least {least} MiB");
                return Err(Error::invalid(message));
            }
        }
        Ok(())
    }

    pub(super) fn budgets(self) -> Budgets {
        if self.max_memory > Some(MAX_MEMORY) {
            let most = MAX_MEMORY >> 30;
            tracing::warn!("max_memory is above {most} GiB, and no more than that will be used");
        }
        Budgets::new(
            self.max_memory.unwrap_or(DEFAULT_MEMORY),
            self.max_disk.unwrap_or(DEFAULT_DISK),
        )
    }
}
