//! The write-ahead log under fanlog.
