//! Moving a cursor's positions from KCL's lease table, and back.

mod evaluate;
mod export;
mod import;
mod leases;
mod record;
mod table;

use std::time::Duration;

pub(crate) use export::Handback;
pub(crate) use import::{Migration, migrate};
pub(crate) use leases::{WhichStream, id_of};
pub(crate) use record::with_retry;
pub(crate) use table::{Found, Table};

/// By default KCL renews a lease every 3.3 s.
pub(crate) const WATCH: Duration = Duration::from_secs(5);
const SHARDS_AT_ONCE: usize = 16;
/// For the replies of that many shards.
const MEMORY: usize = 128 << 20;
