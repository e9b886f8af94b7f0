//! Reading and writing the lease table. Every read is consistent, and every write but a dead
//! letter's has a condition.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType,
    ScalarAttributeType, SseSpecification, SseType, TableDescription, TableStatus,
};
use fanlog_storage::{CursorName, ShardId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::{Dynamo, Item};
use super::letter_budget::LetterBudget;
use super::rows::*;
use crate::aws::{CallError, Cause};
use crate::cursor::control::Control;
use crate::secret::Secret;
use crate::{Error, ErrorKind, Result, text};

/// DynamoDB's limit on an item, less room for the keys.
const MAX_DATA: usize = 399 << 10;
const CREATION_TIME: Duration = Duration::from_secs(120);
/// A page is 256 read units, of the 3,000 a second that the letters may share with the leases.
const AFTER_A_PAGE_OF_LETTERS: Duration = Duration::from_millis(500);
const PAGE: usize = 1 << 20;

/// When a write may happen.
#[derive(Clone, Copy, Debug)]
pub(super) enum When<'a> {
    Absent,
    /// The row still has this counter.
    Unchanged(u64),
    /// The row is there, with a lower counter than the new one, and has this owner if one is given.
    /// A write that the network has delayed then undoes no later one.
    Ours(Option<&'a str>),
}

/// All rows but the shards'.
#[derive(Clone, Debug, Default)]
pub(super) struct FleetRows {
    pub stream: Option<Row<StreamData>>,
    pub was_auto: bool,
    pub secret: Option<Secret>,
    pub workers: BTreeMap<String, Row<WorkerData>>,
    pub cursors: BTreeMap<CursorName, Row<CursorData>>,
    pub controls: BTreeMap<CursorName, Row<Control>>,
    pub requests: BTreeMap<String, Row<RequestData>>,
    /// What it cost to read them.
    pub bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Table {
    pub name: String,
    dynamo: Dynamo,
    /// The ARN of its KMS key, as it was last described.
    kms_key: parking_lot::Mutex<Option<String>>,
    pub(super) letter_budget: LetterBudget,
    /// How many items the last scan met before the dead letters, if it met any of those.
    before_letters: parking_lot::Mutex<Option<usize>>,
}

/// Turns a failed condition into `false`.
#[expect(clippy::result_large_err, reason = "the error is the SDK's")]
pub(super) fn is_met<T, E: ProvideErrorMetadata>(
    result: Result<T, SdkError<E>>,
) -> Result<bool, SdkError<E>> {
    match result {
        Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
        result => result.map(|_| true),
    }
}

impl Table {
    pub fn new(name: String, dynamo: Dynamo) -> Self {
        let (kms_key, before_letters) = Default::default();
        Self { name, dynamo, kms_key, letter_budget: LetterBudget::new(), before_letters }
    }

    /// The address from which this machine has last connected to DynamoDB.
    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        self.dynamo.local_ip()
    }

    fn error(&self, failure: CallError) -> Error {
        let error = Error::from(failure);
        Error::new(error.kind(), format_args!("lease table {}: {error}", self.name))
    }

    /// Says whether the table is there and ready. Fails if it is not one of ours.
    pub async fn is_ready(&self) -> Result<Option<bool>> {
        let send = |it: aws_sdk_dynamodb::Client| it.describe_table().table_name(&self.name).send();
        let table = match self.dynamo.call("dynamodb:DescribeTable", send).await {
            Err(CallError { cause: Cause::NotFound, .. }) => return Ok(None),
            output => output.map_err(|failure| self.error(failure))?.table,
        };
        let Some(table) = table else { return Ok(Some(false)) };
        self.check_keys(&table)?;
        *self.kms_key.lock() = table.sse_description.and_then(|sse| sse.kms_master_key_arn);
        Ok(Some(!matches!(table.table_status, Some(TableStatus::Creating | TableStatus::Deleting))))
    }

    pub fn kms_key(&self) -> Option<String> {
        self.kms_key.lock().clone()
    }

    /// Fails unless the table, which has been described, is encrypted as the user asks.
    pub fn check_key(&self, wanted: Option<&str>) -> Result<()> {
        let has = match (wanted, self.kms_key()) {
            (None, _) => return Ok(()),
            // Only KMS could say which key an alias stands for.
            (Some(wanted), Some(key)) if wanted.contains("alias/") || key.ends_with(wanted) => {
                return Ok(());
            }
            (_, key) => {
                key.map_or("no KMS key".into(), |key| format!("the key {}", text::printable(&key)))
            }
        };
        Err(Error::invalid(format_args!(
            "lease table {} has {has}, and not lease_kms_key; change that with `aws dynamodb update-table`",
            self.name
        )))
    }

    fn check_keys(&self, table: &TableDescription) -> Result<()> {
        let key = |kind| table.key_schema().iter().find(|it| it.key_type == kind);
        let keys = [KeyType::Hash, KeyType::Range].map(|kind| Some(key(kind)?.attribute_name()));
        let why = match keys {
            [Some(PARTITION), Some(NAME)] => return Ok(()),
            [Some("leaseKey"), None] => {
                "belongs to KCL; name a new table, and bring its checkpoints over with `fanlog \
                 cursor import --from-kcl`"
            }
            _ => "is not a lease table of fanlog's; name a new one",
        };
        Err(Error::invalid(format_args!("table {} {why}", self.name)))
    }

    /// Creates the table if it is missing, and waits until it is ready.
    pub(super) async fn ensure(&self, kms_key: Option<&str>) -> Result<()> {
        let began = tokio::time::Instant::now();
        loop {
            match self.is_ready().await? {
                Some(true) => return Ok(()),
                Some(false) => tokio::time::sleep(Duration::from_secs(1)).await,
                None => self.create(kms_key).await?,
            }
            if began.elapsed() > CREATION_TIME {
                let message =
                    format_args!("lease table {} is not ready after 2 minutes", self.name);
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
    }

    async fn create(&self, kms_key: Option<&str>) -> Result<()> {
        let encryption = SseSpecification::builder().enabled(true).sse_type(SseType::Kms);
        let encryption = kms_key.map(|key| encryption.kms_master_key_id(key).build());
        let (mut keys, mut types) = (Vec::new(), Vec::new());
        for (name, kind) in [(PARTITION, KeyType::Hash), (NAME, KeyType::Range)] {
            keys.extend(KeySchemaElement::builder().attribute_name(name).key_type(kind).build());
            let text = AttributeDefinition::builder().attribute_type(ScalarAttributeType::S);
            types.extend(text.attribute_name(name).build());
        }
        let created = self.dynamo.call("dynamodb:CreateTable", |client| {
            let request = client.create_table().table_name(&self.name);
            let request = request.set_key_schema(Some(keys.clone()));
            let request = request.set_attribute_definitions(Some(types.clone()));
            let request = request.set_sse_specification(encryption.clone());
            request.billing_mode(BillingMode::PayPerRequest).send()
        });
        match created.await {
            Ok(_) => tracing::info!(table = self.name, "created the lease table"),
            // Another worker was first, or a description has yet to show our own.
            Err(CallError { cause: Cause::InUse, .. }) => {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Err(failure) => return Err(self.error(failure)),
        }
        Ok(())
    }

    pub(super) fn read<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        item: &Item,
    ) -> Result<Row<T>> {
        Row::read(item).map_err(|why| {
            let what = text::printable(&format!("row {key:?} cannot be read: {why}"));
            let message = format_args!("lease table {}: {what}; restore or delete it", self.name);
            Error::new(ErrorKind::Damaged, message)
        })
    }

    /// The items of a partition whose names start with `prefix`, in order.
    pub(super) async fn query(&self, partition: &str, prefix: &str) -> Result<Vec<Item>> {
        self.query_attributes(partition, prefix, None).await
    }

    /// As [`query`](Self::query). With `only`, an item has just its name and that attribute.
    pub(super) async fn query_attributes(
        &self,
        partition: &str,
        prefix: &str,
        only: Option<&str>,
    ) -> Result<Vec<Item>> {
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let page = self.dynamo.call("dynamodb:Query", |client| {
                let request = (client.query().table_name(&self.name).consistent_read(true))
                    .expression_attribute_names("#p", PARTITION)
                    .expression_attribute_values(":p", AttributeValue::S(partition.into()))
                    .set_exclusive_start_key(start.clone());
                let request = match only {
                    Some(attribute) => (request.projection_expression("#n, #a"))
                        .expression_attribute_names("#n", NAME)
                        .expression_attribute_names("#a", attribute),
                    None => request,
                };
                match prefix {
                    "" => request.key_condition_expression("#p = :p"),
                    _ => (request.key_condition_expression("#p = :p AND begins_with(#n, :n)"))
                        .expression_attribute_names("#n", NAME)
                        .expression_attribute_values(":n", AttributeValue::S(prefix.into())),
                }
                .send()
            });
            let page = page.await.map_err(|failure| self.error(failure))?;
            // A page that leaves attributes out costs as much as a whole one.
            let bytes = if only.is_some() { PAGE } else { page.items().iter().map(size).sum() };
            items.extend(page.items.unwrap_or_default());
            start = page.last_evaluated_key.filter(|key| !key.is_empty());
            if start.is_none() {
                return Ok(items);
            }
            if partition == LETTERS {
                tokio::time::sleep(AFTER_A_PAGE_OF_LETTERS.mul_f64(bytes as f64 / PAGE as f64))
                    .await;
            }
        }
    }

    pub(super) async fn fleet_rows(&self) -> Result<FleetRows> {
        let mut rows = FleetRows::default();
        for item in &self.query(FLEET, "").await? {
            rows.bytes += size(item);
            let Some(key) = Key::of(item) else { continue };
            match key.clone() {
                Key::Stream => rows.stream = Some(self.read(&key, item)?),
                Key::WasAuto => rows.was_auto = true,
                Key::Secret => rows.secret = Some(self.read::<String>(&key, item)?.data.into()),
                Key::Worker(id) => drop(rows.workers.insert(id, self.read(&key, item)?)),
                Key::Cursor(name) => drop(rows.cursors.insert(name, self.read(&key, item)?)),
                Key::Control(name) => drop(rows.controls.insert(name, self.read(&key, item)?)),
                Key::Request(id) => drop(rows.requests.insert(id, self.read(&key, item)?)),
                Key::Shard(_) => {}
            }
        }
        if rows.stream.as_ref().is_some_and(|row| row.data.format > FORMAT) {
            let message = format_args!("a later release wrote lease table {}; upgrade", self.name);
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        Ok(rows)
    }

    /// Every item but most dead letters. A partition's items come together, so the scan jumps over
    /// theirs, and its page ends where the last scan met the first of them.
    async fn scan(&self) -> Result<Vec<Item>> {
        let is_letter = |item: &Item| text(item, PARTITION) == Some(LETTERS);
        let mut before_letters = *self.before_letters.lock();
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            // Shards can have got rows since, so a page past that place is short.
            let limit = before_letters.map(|count| match count.checked_sub(items.len()) {
                Some(left) => left + 1,
                None => (items.len() - count).min(16),
            });
            let page = self.dynamo.scan_page(&self.name, start, limit).await;
            let (page, last) = page.map_err(|failure| self.error(failure))?;
            items.extend(page);
            start = match last {
                Some(key) if is_letter(&key) => {
                    before_letters = None;
                    Some(key_item(LETTERS, "~"))
                }
                Some(key) => Some(key),
                None => break,
            };
        }
        *self.before_letters.lock() = items.iter().position(is_letter);
        Ok(items)
    }

    pub(super) async fn shards(&self) -> Result<BTreeMap<ShardId, Row<ShardData>>> {
        let items = self.scan().await?;
        let rows = items.iter().filter_map(|item| match Key::of(item)? {
            ref key @ Key::Shard(ref id) => Some(self.read(key, item).map(|it| (id.clone(), it))),
            _ => None,
        });
        rows.collect()
    }

    /// Says whether the condition held. After an error the write may or may not have happened.
    pub(super) async fn put<T>(&self, key: &Key, row: &Row<T>, when: When<'_>) -> Result<bool>
    where
        T: Serialize + DeserializeOwned,
    {
        let item = row.item(key).map_err(|error| Error::new(ErrorKind::Internal, error))?;
        if item.values().any(|it| it.as_s().is_ok_and(|text| text.len() > MAX_DATA)) {
            let why = "is longer than DynamoDB's limit of 400 KB, which is about 2,000 positions";
            return Err(Error::invalid(format_args!("the lease table's row {key:?} {why}")));
        }
        let (expression, counter, owner) = match when {
            When::Absent => ("attribute_not_exists(#c)", None, None),
            When::Unchanged(counter) => ("#c = :c", Some(counter), None),
            When::Ours(None) => ("#c < :c", Some(row.counter), None),
            When::Ours(owner) => ("#c < :c AND #o = :o", Some(row.counter), owner),
        };
        let written = self.dynamo.call("dynamodb:PutItem", |client| {
            let request = client.put_item().table_name(&self.name).set_item(Some(item.clone()));
            let mut request = request
                .condition_expression(expression)
                .expression_attribute_names("#c", "counter");
            if let Some(counter) = counter {
                request = request.expression_attribute_values(":c", number(counter));
            }
            if let Some(owner) = owner {
                request = (request.expression_attribute_names("#o", "owner"))
                    .expression_attribute_values(":o", AttributeValue::S(owner.into()));
            }
            async { is_met(request.send().await) }
        });
        written.await.map_err(|failure| self.error(failure))
    }

    /// Deletes a row if its counter is at most `counter`, and says whether it did.
    pub(super) async fn delete(&self, key: &Key, counter: u64) -> Result<bool> {
        let deleted = self.dynamo.call("dynamodb:DeleteItem", |client| {
            let request = client.delete_item().table_name(&self.name).set_key(Some(key.item()));
            let request = (request.condition_expression("#c <= :c"))
                .expression_attribute_names("#c", "counter")
                .expression_attribute_values(":c", number(counter));
            async { is_met(request.send().await) }
        });
        deleted.await.map_err(|failure| self.error(failure))
    }

    /// Writes a row that nobody competes for.
    pub(super) async fn put_item(&self, item: Item) -> Result<()> {
        let written = self.dynamo.call("dynamodb:PutItem", |client| {
            client.put_item().table_name(&self.name).set_item(Some(item.clone())).send()
        });
        written.await.map(drop).map_err(|failure| self.error(failure))
    }

    /// Deletes an item unless its `attribute` differs from `value`, where `None` means that it has none.
    pub(super) async fn delete_unchanged(
        &self,
        key: Item,
        attribute: &str,
        value: Option<&AttributeValue>,
    ) -> Result<()> {
        let deleted = self.dynamo.call("dynamodb:DeleteItem", |client| {
            let request = client.delete_item().table_name(&self.name).set_key(Some(key.clone()));
            let request = request.expression_attribute_names("#a", attribute);
            let request = match value {
                Some(value) => request
                    .condition_expression("#a = :a")
                    .expression_attribute_values(":a", value.clone()),
                None => request.condition_expression("attribute_not_exists(#a)"),
            };
            async { is_met(request.send().await) }
        });
        deleted.await.map(drop).map_err(|failure| self.error(failure))
    }

    pub(super) async fn delete_item(&self, key: Item) -> Result<()> {
        let deleted = self.dynamo.call("dynamodb:DeleteItem", |client| {
            client.delete_item().table_name(&self.name).set_key(Some(key.clone())).send()
        });
        deleted.await.map(drop).map_err(|failure| self.error(failure))
    }

    #[cfg(feature = "cli")]
    pub async fn has_cursor(&self, cursor: &CursorName) -> Result<bool> {
        let look = || async {
            Ok(self.is_ready().await? == Some(true)
                && self.fleet_rows().await?.cursors.contains_key(cursor))
        };
        super::client::with_retry(look).await
    }

    /// Each worker's count of renewals, and the length of its lease.
    #[cfg(feature = "cli")]
    pub async fn renewals(&self) -> Result<BTreeMap<String, (u64, Duration)>> {
        let renewal =
            |row: Row<WorkerData>| (row.counter, Duration::from_millis(row.data.lease_ms));
        Ok(self
            .fleet_rows()
            .await?
            .workers
            .into_iter()
            .map(|(id, row)| (id, renewal(row)))
            .collect())
    }

    /// Makes each call that a worker needs in a way that changes nothing: no row has the counter
    /// that these writes ask for.
    #[cfg(feature = "cli")]
    pub async fn probe(&self) -> [(&'static str, Result<()>); 4] {
        let (key, row) = (Key::Worker("probe".into()), Row::new(0, WorkerData::default()));
        [
            ("dynamodb:Query", self.fleet_rows().await.map(drop)),
            ("dynamodb:Scan", self.shards().await.map(drop)),
            ("dynamodb:PutItem", self.put(&key, &row, When::Ours(None)).await.map(drop)),
            ("dynamodb:DeleteItem", self.delete(&key, 0).await.map(drop)),
        ]
    }
}

fn number(counter: u64) -> AttributeValue {
    AttributeValue::N(counter.to_string())
}
