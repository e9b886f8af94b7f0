//! Finding the directory and the lease table of one of several streams.

use crate::config::{Settings, StreamConfig, StreamTables, credentials};
use crate::fleet::Table;
use crate::kinesis::timing::Timing;
use crate::kinesis::{Api, StreamRef};
use crate::outcome::Outcome;

/// The stream's settings, as they would be if it were the only one. This changes nothing.
pub(crate) async fn settings_of(tables: &StreamTables, name: &str) -> Outcome<Settings> {
    let table = tables.get(name).ok_or(format!("the configuration has no stream {name}"))?;
    let mut settings = table.settings.clone();
    settings.stream.data_dir = tables.dir_of(name)?;
    if table.shares_lease_table && !had_the_shared_table(&settings).await? {
        settings.stream.lease_table = own_table(&settings);
    }
    Ok(settings)
}

/// The same, for a stream that may have no table.
pub(crate) async fn locate(tables: &StreamTables, stream: &StreamConfig) -> Outcome<Settings> {
    match &stream.name {
        Some(name) => settings_of(tables, name).await,
        None => Ok(stream.settings.clone()),
    }
}

/// The name of a stream's lease table, if its settings have the top level's. It goes by the stream's
/// name in Kinesis, so that giving the stream another name here keeps its checkpoints.
pub(crate) fn own_table(settings: &Settings) -> Option<String> {
    let stream = StreamRef::parse(settings.stream.name.as_deref()?).ok()?;
    Some(format!("{}-{}", settings.stream.lease_table.as_ref()?, stream.short_name()))
}

/// Whether the stream was its fleet's only one. In a new table it would lose its checkpoints.
async fn had_the_shared_table(settings: &Settings) -> Outcome<bool> {
    let stream = StreamRef::parse(settings.stream.name.as_deref().unwrap_or_default())?;
    let api = Api::new(stream, credentials::kinesis(settings)?, Timing::default()).await?;
    let name = settings.stream.lease_table.as_deref().unwrap_or_default();
    let table = Table::connect(name, credentials::dynamo(settings)?, api.region()).await?;
    Ok(match table.owner().await?.filter(|owner| api.stream.may_be(owner)) {
        Some(owner) if api.stream.arn().is_none() => api.describe().await?.arn == owner.arn,
        owner => owner.is_some(),
    })
}
