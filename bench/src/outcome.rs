//! The result of anything that can fail. A benchmark only prints its errors.

pub(super) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
