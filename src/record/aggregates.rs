//! What a reader does with the KPL's aggregated records.

/// What a cursor does with records that the Kinesis Producer Library has aggregated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Aggregates {
    /// Delivers every inner record.
    #[default]
    Expand,
    /// Delivers the inner records whose hash key is in the shard's range. After a reshard KPL
    /// sends the others again, so this avoids duplicates; with any other aggregator it loses them.
    /// Nothing is left out unless the stream is known to place records by key.
    ExpandInRange,
    /// Delivers each aggregate as one record, as it came.
    Raw,
}
