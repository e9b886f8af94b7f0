//! Tying a directory to a lease table, before anything is subscribed to.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fanlog_storage::{Log, State, Stream, Timestamp};
use tokio_util::sync::CancellationToken;

use super::client::{Dynamo, with_retry};
use super::grants::Grants;
use super::rows::{FORMAT, Key, Row, ShardData, StreamData};
use super::rpc::Rpc;
use super::store::TableStore;
use super::table::{Table, When};
use super::{DynamoDeadLetters, Fleet, Intervals};
use crate::aws::AwsSettings;
use crate::cursor::Registry;
use crate::cursor::control::ControlFile;
use crate::ingest::Ingest;
use crate::position::{At, Move, ShardPosition, place};
use crate::processor::DeadLetterTable;
use crate::{Error, ErrorKind, FleetStatus, Result, text};

/// The longest that Kinesis takes for a consumer's name.
const MAX_CONSUMER_NAME: usize = 128;

/// A lease table that is there and ready.
#[derive(Debug)]
pub(crate) struct Joining {
    table: Arc<Table>,
    intervals: Intervals,
}

impl Table {
    /// `aws` is for DynamoDB, and `region` is the stream's, if that is known.
    pub async fn connect<'a>(
        name: &str,
        aws: AwsSettings,
        region: impl Into<Option<&'a str>>,
    ) -> Result<Self> {
        let is_valid = |it: char| it.is_ascii_alphanumeric() || "_.-".contains(it);
        if !(3..=255).contains(&name.len()) || !name.chars().all(is_valid) {
            let (name, rule) = (text::printable(name), "3 to 255 letters, digits, _, . or -");
            return Err(Error::invalid(format_args!("\"{name}\" is no table's name; use {rule}")));
        }
        Ok(Self::new(name.into(), Dynamo::new(aws, region.into()).await?))
    }

    /// The stream that the table is for, if it is there and a worker has used it.
    pub async fn owner(&self) -> Result<Option<Stream>> {
        if with_retry(|| self.is_ready()).await? != Some(true) {
            return Ok(None);
        }
        Ok(with_retry(|| self.fleet_rows()).await?.stream.map(|row| row.data.stream))
    }

    /// What the first worker fixed, if there was one. Fails if that is not for this stream.
    pub async fn stream(&self, arn: &str, created: Timestamp) -> Result<Option<Stream>> {
        let Some(stream) = self.fleet_rows().await?.stream.map(|row| row.data.stream) else {
            return Ok(None);
        };
        if (stream.arn.as_str(), stream.created) == (arn, created) {
            return Ok(Some(stream));
        }
        let message = format_args!(
            "lease table {} belongs to {} as created at {}, not to {arn} as created at {}; give \
             each stream a table of its own",
            self.name,
            text::printable(&stream.arn),
            text::time(stream.created),
            text::time(created),
        );
        Err(Error::new(ErrorKind::WrongStream, message))
    }

    /// The name under which a fleet that starts on this table registers with Kinesis.
    pub fn consumer_name(&self) -> String {
        let mut name = format!("fanlog-{}", self.name);
        if name.len() > MAX_CONSUMER_NAME {
            let checksum = format!("-{:08x}", crc32fast::hash(name.as_bytes()));
            name.replace_range(MAX_CONSUMER_NAME - checksum.len().., &checksum);
        }
        name
    }
}

impl Joining {
    pub async fn new(
        name: &str,
        aws: AwsSettings,
        region: &str,
        lease: Duration,
        kms_key: Option<&str>,
    ) -> Result<Self> {
        let table = Table::connect(name, aws, region).await?;
        with_retry(|| table.ensure(kms_key)).await?;
        table.check_key(kms_key)?;
        Ok(Self { table: table.into(), intervals: Intervals(lease) })
    }

    /// Whether KMS encrypts the table.
    pub fn has_key(&self) -> bool {
        self.table.kms_key().is_some()
    }

    pub fn dead_letters(&self) -> Arc<dyn DeadLetterTable> {
        Arc::new(DynamoDeadLetters::new(self.table.clone()))
    }

    /// The fleet's start and consumer. The first worker fixes them to what `first` gives.
    async fn claim(
        &self,
        (arn, created): (&str, Timestamp),
        first: impl FnOnce() -> Result<Stream>,
    ) -> Result<Stream> {
        let fixed = || self.table.stream(arn, created);
        if let Some(stream) = with_retry(fixed).await? {
            return Ok(stream);
        }
        let row = Row::new(1, StreamData { format: FORMAT, stream: first()? });
        with_retry(|| self.table.put(&Key::Stream, &row, When::Absent)).await?;
        let emptied = || Error::new(ErrorKind::Unavailable, "the lease table is being emptied");
        with_retry(fixed).await?.ok_or_else(emptied)
    }

    /// What a new directory is to be made with.
    pub async fn stream_for_new(
        &self,
        identity: (&str, Timestamp),
        first: impl FnOnce() -> Result<Stream>,
    ) -> Result<Stream> {
        let consumer_name = self.table.consumer_name();
        self.claim(identity, || Ok(Stream { consumer_name, ..first()? })).await
    }

    /// Ties a log to the table. One that has run alone brings its shards, positions and pauses along.
    pub async fn bind(&self, log: &Log, data_dir: &Path) -> Result<()> {
        let (state, name) = (log.state(State::clone), &self.table.name);
        let ours = &state.stream;
        if self.claim((&ours.arn, ours.created), || Ok(ours.clone())).await? != *ours {
            return Err(Error::invalid(format_args!(
                "lease table {name} was started without this directory; use a new directory, and \
                 bring positions over with `fanlog cursor export` and `import`"
            )));
        }
        if state.lease_table.is_some() {
            return Ok(());
        }
        for cursor in state.cursors.keys() {
            let others = Some(ShardPosition { at: At::Start, time: Timestamp::now() });
            let to = Move { shards: place::all_of(&state, cursor), others };
            with_retry(|| self.table.seek(cursor, &to, true)).await?;
        }
        for (cursor, control) in ControlFile::of(data_dir).read().await? {
            with_retry(|| self.table.control(&cursor, move |_| control)).await?;
        }
        for (id, shard) in &state.shards {
            let (key, row) = (Key::Shard(id.clone()), Row::new(1, ShardData::from(shard)));
            with_retry(|| self.table.put(&key, &row, When::Absent)).await?;
        }
        log.join(name)?;
        Ok(log.sync_state().await?)
    }

    pub fn into_fleet(
        self,
        (log, registry, ingest): (Arc<Log>, Arc<Registry>, Arc<Ingest>),
        grace: impl Fn() -> Duration + Send + Sync + 'static,
        stop: CancellationToken,
    ) -> Arc<Fleet> {
        let Self { table, intervals } = self;
        let status = FleetStatus::new(table.name.clone()).into();
        let (grace, (poke, refreshes, troubles)) = (Box::new(grace), Default::default());
        let fleet = Arc::new(Fleet {
            rpc: Rpc::new(table.clone(), intervals),
            told: Default::default(),
            table,
            intervals,
            log,
            grants: Grants::new(registry.table.clone()),
            registry,
            ingest,
            grace,
            stop,
            poke,
            refreshes,
            status,
            troubles,
        });
        let store = TableStore { fleet: Arc::downgrade(&fleet), grants: fleet.grants.clone() };
        fleet.registry.set_store(Ok(Arc::new(store)));
        fleet
    }
}
