//! The calls on KCL's lease table.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType,
    ScalarAttributeType, TableStatus,
};

use super::leases::{self, KEY, Leases, WhichStream};
use crate::aws::{AwsSettings, CallError, Cause};
use crate::fleet::client::{Dynamo, Item, with_retry};
use crate::fleet::table::is_met;
use crate::kinesis::Api;
use crate::{Error, ErrorKind, Result, text};

#[derive(Debug)]
pub(crate) struct Table {
    name: String,
    dynamo: Dynamo,
}

/// One stream's part of a table.
#[derive(Debug)]
pub(crate) struct Found {
    pub leases: Leases,
    /// Who is renewing them, in words, if anyone is.
    pub live: Option<String>,
}

impl Table {
    pub async fn connect(name: &str, aws: AwsSettings, api: &Api) -> Result<Self> {
        Ok(Self { name: name.into(), dynamo: Dynamo::new(aws, Some(api.region())).await? })
    }

    pub fn region(&self) -> &str {
        self.dynamo.region()
    }

    /// `None` if there is no such table, or no lease in it.
    pub async fn scan(&self, stream: &WhichStream) -> Result<Option<Leases>> {
        let scan = || async { Ok(self.dynamo.scan(&self.name).await?) };
        match with_retry(scan).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            rows => leases::pick(&self.name, &rows?, stream),
        }
    }

    /// As [`scan`](Self::scan). If any lease has an owner, the table is read again after `watch`.
    pub async fn read(&self, stream: &WhichStream, watch: Duration) -> Result<Option<Found>> {
        let Some(before) = self.scan(stream).await? else { return Ok(None) };
        if before.values().all(|lease| lease.owner.is_none()) {
            return Ok(Some(Found { leases: before, live: None }));
        }
        tokio::time::sleep(watch).await;
        Ok(self
            .scan(stream)
            .await?
            .map(|leases| Found { live: renewers(&before, &leases), leases }))
    }

    /// Says whether it is ready, or gives `None` if it is missing. Fails if it is not KCL's.
    pub async fn is_ready(&self) -> Result<Option<bool>> {
        let send = |it: aws_sdk_dynamodb::Client| it.describe_table().table_name(&self.name).send();
        let table = match self.dynamo.call("dynamodb:DescribeTable", send).await {
            Err(CallError { cause: Cause::NotFound, .. }) => return Ok(None),
            output => output?.table,
        };
        let Some(table) = table else { return Ok(Some(false)) };
        if !table.key_schema().iter().map(KeySchemaElement::attribute_name).eq([KEY]) {
            let name = text::printable(&self.name);
            return Err(Error::invalid(format_args!("table {name} is not a lease table of KCL's")));
        }
        Ok(Some(table.table_status != Some(TableStatus::Creating)))
    }

    /// Creates it if it is missing, as KCL would, and waits until it is ready.
    pub(super) async fn ensure(&self) -> Result<()> {
        if self.is_ready().await?.is_none() {
            let key = KeySchemaElement::builder().attribute_name(KEY).key_type(KeyType::Hash);
            let text = AttributeDefinition::builder().attribute_type(ScalarAttributeType::S);
            let (key, text) = (key.build().ok(), text.attribute_name(KEY).build().ok());
            let created = self.dynamo.call("dynamodb:CreateTable", |client| {
                (client.create_table().table_name(&self.name))
                    .set_key_schema(Some(Vec::from_iter(key.clone())))
                    .set_attribute_definitions(Some(Vec::from_iter(text.clone())))
                    .billing_mode(BillingMode::PayPerRequest)
                    .send()
            });
            created.await?;
        }
        for _ in 0..120 {
            if self.is_ready().await? == Some(true) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Err(Error::new(ErrorKind::Unavailable, "the table is not ready after 2 minutes"))
    }

    /// Writes a lease, unless a worker has touched it since it had `counter`.
    pub(super) async fn put(&self, row: Item, counter: Option<u64>) -> Result<()> {
        let written = self.dynamo.call("dynamodb:PutItem", |client| {
            let request = client.put_item().table_name(&self.name).set_item(Some(row.clone()));
            let request = match counter {
                None => request.condition_expression("attribute_not_exists(leaseCounter)"),
                Some(counter) => (request.condition_expression("leaseCounter = :c"))
                    .expression_attribute_values(":c", AttributeValue::N(counter.to_string())),
            };
            async { is_met(request.send().await) }
        });
        let touched = || Error::new(ErrorKind::InUse, "a worker of KCL's has changed a lease");
        written.await?.then_some(()).ok_or_else(touched)
    }

    pub(super) async fn delete(&self, key: &str) -> Result<()> {
        let deleted = self.dynamo.call("dynamodb:DeleteItem", |client| {
            client
                .delete_item()
                .table_name(&self.name)
                .key(KEY, AttributeValue::S(key.into()))
                .send()
        });
        Ok(deleted.await.map(drop)?)
    }
}

fn renewers(before: &Leases, after: &Leases) -> Option<String> {
    let renewed = after
        .iter()
        .filter(|(shard, lease)| before.get(*shard).is_none_or(|it| it.counter != lease.counter));
    let owners: BTreeSet<_> =
        renewed.map(|it| it.1.owner.as_deref().unwrap_or("a worker")).collect();
    let first = owners.first()?;
    let others =
        if owners.len() > 1 { format!(" and {} more", owners.len() - 1) } else { String::new() };
    Some(format!("KCL is still running: leases are being renewed by {first}{others}"))
}
