//! The two ways to read a stream.

/// How records get from Kinesis to the log. A directory can change modes between runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Mode {
    /// Enhanced fan-out: Kinesis pushes to a registered consumer.
    #[default]
    FanOut,
    /// GetRecords, which needs no consumer and shares each shard's limits with other pollers.
    Polling,
}
