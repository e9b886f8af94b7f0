//! The least IAM policies under which a configuration runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::aws::Arn;
use crate::config::processor::ProcessorConfig;
use crate::config::role::ProcessorRole;
use crate::handler::child::credentials::ASSUME;
use crate::handler::function::name::{DESCRIBE, INVOKE};
use crate::kinesis::ConsumerRef;

/// Stands in place of a role's ARN for the credentials that fanlog is started with.
const OWN: &str = "fanlog's own credentials";

/// What a configuration uses of AWS for one stream.
#[derive(Debug, Default)]
pub(crate) struct Needs {
    /// Its account is `*` if that is not known.
    pub stream_arn: String,
    /// `None` when polling. A name can end in `*`.
    pub consumer: Option<ConsumerRef>,
    /// The stream's own KMS key: an id, an alias, or the ARN of either.
    pub key: Option<String>,
    pub lease_table: Option<String>,
    /// The top-level lease table, which is only looked at to see whether it is this stream's.
    pub shared_table: Option<String>,
    /// The table that a KCL application's checkpoints are taken from.
    pub kcl_table: Option<String>,
    /// The tables' region, if it is not the stream's.
    pub lease_region: Option<String>,
    /// The lease table's KMS key, in any of those forms.
    pub lease_key: Option<String>,
    /// The roles that are assumed for the stream and for the tables.
    pub stream_role: Option<String>,
    pub lease_role: Option<String>,
    pub processors: Vec<ProcessorConfig>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Policies {
    /// No processor names a role, and all streams are read with the same.
    One(Policy),
    ByRole(BTreeMap<String, Policy>),
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

/// Statements that differ only in their resources become one, since IAM limits a policy's length.
impl FromIterator<Statement> for Policy {
    fn from_iter<I: IntoIterator<Item = Statement>>(statements: I) -> Self {
        let mut merged = Vec::<Statement>::new();
        for mut new in statements {
            let is_alike =
                |it: &&mut Statement| (&it.action, &it.condition) == (&new.action, &new.condition);
            if let Some(alike) = merged.iter_mut().find(is_alike) {
                new.resource.retain(|it| !alike.resource.contains(it));
                alike.resource.append(&mut new.resource);
                continue;
            }
            // No two may have one id.
            let namesakes = merged.iter().filter(|it| it.sid.starts_with(&new.sid)).count();
            new.sid.extend((namesakes > 0).then(|| (namesakes + 1).to_string()));
            merged.push(new);
        }
        Self { version: "2012-10-17", statement: merged }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    sid: String,
    effect: &'static str,
    action: Vec<&'static str>,
    resource: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

fn allow(sid: &'static str, actions: &[&'static str], resource: Vec<String>) -> Statement {
    Statement {
        sid: sid.into(),
        effect: "Allow",
        action: actions.into(),
        resource,
        condition: None,
    }
}

impl Policies {
    pub fn of(streams: &[Needs]) -> Self {
        let processors = || streams.iter().flat_map(|it| &it.processors);
        let readers = BTreeSet::from_iter(streams.iter().map(|it| &it.stream_role));
        if readers.len() == 1 && processors().all(|it| matches!(it.role, ProcessorRole::Stream)) {
            return Self::One(streams.iter().flat_map(|it| it.statements(|_| true)).collect());
        }
        let roles = BTreeSet::from_iter(streams.iter().flat_map(Needs::roles).chain([OWN]));
        let assumed = roles.iter().filter(|role| **role != OWN).map(|role| role.to_string());
        let policy = |role: &str| -> Policy {
            let assuming = allow("AssumeRoles", &[ASSUME], assumed.clone().collect());
            let own = streams.iter().flat_map(|it| it.statements(|other| other == role));
            own.chain(Some(assuming).filter(|it| role == OWN && !it.resource.is_empty())).collect()
        };
        let policies = roles.iter().map(|role| (role.to_string(), policy(role)));
        // A role that only children use needs what their code does.
        Self::ByRole(policies.filter(|(_, policy)| !policy.statement.is_empty()).collect())
    }
}

impl Needs {
    /// Those of the stream and of the tables, and then each processor's.
    fn roles(&self) -> impl Iterator<Item = &str> {
        let ours = [&self.stream_role, &self.lease_role].map(|it| it.as_deref().unwrap_or(OWN));
        ours.into_iter().chain(self.processors.iter().map(|it| self.role_of(it)))
    }

    /// What is done with the roles that are chosen.
    fn statements(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<Statement> {
        let [reads, keeps_leases] =
            [&self.stream_role, &self.lease_role].map(|it| is_chosen(it.as_deref().unwrap_or(OWN)));
        (self.for_reading().filter(|_| reads))
            .chain(self.for_tables().filter(|_| keeps_leases))
            .chain(self.on_processors(|processor| is_chosen(self.role_of(processor))))
            .collect()
    }

    fn role_of<'a>(&'a self, processor: &'a ProcessorConfig) -> &'a str {
        match &processor.role {
            ProcessorRole::Stream => self.stream_role.as_deref().unwrap_or(OWN),
            ProcessorRole::Own => OWN,
            ProcessorRole::Assumed(role) => &role.arn,
        }
    }

    fn for_reading(&self) -> impl Iterator<Item = Statement> {
        [Some(self.on_stream()), self.on_consumer(), self.on_key()].into_iter().flatten()
    }

    fn for_tables(&self) -> impl Iterator<Item = Statement> {
        let on_kcl = |name| allow("ReadKclLeases", &["dynamodb:Scan"], vec![self.table_arn(name)]);
        let on_kcl = self.kcl_table.as_deref().map(on_kcl);
        let look = ["dynamodb:DescribeTable", "dynamodb:Query"];
        let on_shared = |name| allow("FindLeases", &look, vec![self.table_arn(name)]);
        let on_shared = self.shared_table.as_deref().map(on_shared);
        [self.on_table(), on_shared, self.on_lease_key(), on_kcl].into_iter().flatten()
    }

    fn on_processors(
        &self,
        is_chosen: impl Fn(&ProcessorConfig) -> bool,
    ) -> impl Iterator<Item = Statement> {
        let (stream, mut needs) = (Arn::of(&self.stream_arn), BTreeSet::new());
        for processor in self.processors.iter().filter(|it| is_chosen(it)) {
            if processor.handler.function().is_some() {
                // With a role for the stream, fanlog's own credentials can be of any account.
                let is_unknown = self.stream_role.is_some() && self.role_of(processor) == OWN;
                let caller = if is_unknown { Arn { account: "*", ..stream } } else { stream };
                needs.extend(
                    [INVOKE, DESCRIBE].map(|action| (action, processor.function_arn(caller))),
                );
            }
            needs.extend(
                processor.destination.iter().map(|it| (it.action(), it.resource(stream.partition))),
            );
        }
        let sids = [
            ("InvokeFunctions", INVOKE),
            ("ReadFunctionTimeouts", DESCRIBE),
            ("PutFailures", "s3:PutObject"),
            ("QueueFailures", "sqs:SendMessage"),
            ("PublishFailures", "sns:Publish"),
        ];
        let statements = sids.map(|(sid, action)| {
            let resources = needs.iter().filter(|it| it.0 == action).map(|it| it.1.clone());
            allow(sid, &[action], resources.collect())
        });
        statements.into_iter().filter(|it| !it.resource.is_empty())
    }

    fn table_arn(&self, name: &str) -> String {
        let (stream, resource) = (Arn::of(&self.stream_arn), &format!("table/{name}"));
        let region = self.lease_region.as_deref().unwrap_or(stream.region);
        Arn { service: "dynamodb", region, resource, ..stream }.to_string()
    }

    fn on_stream(&self) -> Statement {
        // Cursors refetch with the last two in fan-out mode too.
        let mut actions = vec![
            "kinesis:DescribeStreamSummary",
            "kinesis:ListShards",
            "kinesis:GetShardIterator",
            "kinesis:GetRecords",
        ];
        if let Some(ConsumerRef::Name(_)) = self.consumer {
            actions.extend(["kinesis:RegisterStreamConsumer", "kinesis:ListStreamConsumers"]);
        }
        allow("ReadStream", &actions, vec![self.stream_arn.clone()])
    }

    fn on_consumer(&self) -> Option<Statement> {
        let mut actions = vec!["kinesis:DescribeStreamConsumer", "kinesis:SubscribeToShard"];
        let resources = match self.consumer.as_ref()? {
            ConsumerRef::Arn(arn) => vec![arn.clone()],
            ConsumerRef::Name(name) => {
                actions.push("kinesis:DeregisterStreamConsumer");
                // An ARN ends with the time of registering, except in a look-up by name.
                let by_name = format!("{}/consumer/{name}", self.stream_arn);
                let by_arn = (!name.ends_with('*')).then(|| format!("{by_name}:*"));
                [by_name].into_iter().chain(by_arn).collect()
            }
        };
        Some(allow("UseConsumer", &actions, resources))
    }

    fn on_table(&self) -> Option<Statement> {
        let table = self.table_arn(self.lease_table.as_ref()?);
        let actions = [
            "dynamodb:DescribeTable",
            "dynamodb:CreateTable",
            "dynamodb:Query",
            "dynamodb:Scan",
            "dynamodb:PutItem",
            "dynamodb:DeleteItem",
        ];
        Some(allow("KeepLeases", &actions, vec![table]))
    }

    fn on_key(&self) -> Option<Statement> {
        let place = Arn::of(&self.stream_arn);
        Some(allow_key("DecryptRecords", &["kms:Decrypt"], self.key.as_deref()?, place))
    }

    /// DynamoDB uses the key on its caller's behalf. Only creating the table needs more than decrypting.
    fn on_lease_key(&self) -> Option<Statement> {
        let table = self.table_arn(self.lease_table.as_ref()?);
        let actions = [
            "kms:Decrypt",
            "kms:Encrypt",
            "kms:ReEncrypt*",
            "kms:GenerateDataKey*",
            "kms:DescribeKey",
            "kms:CreateGrant",
        ];
        Some(allow_key("EncryptLeases", &actions, self.lease_key.as_deref()?, Arn::of(&table)))
    }
}

/// A key that is not given by its ARN is in the region and account of `place`.
fn allow_key(sid: &'static str, actions: &[&'static str], key: &str, place: Arn<'_>) -> Statement {
    let in_place = |resource: &str| Arn { service: "kms", resource, ..place }.to_string();
    // An alias is no resource for these actions; the key that it stands for is.
    let alias = key.find("alias/").map(|start| key.split_at(start));
    let resource = match alias {
        Some(("", _)) => in_place("key/*"),
        Some((place, _)) => format!("{place}key/*"),
        None if key.starts_with("arn:") => key.into(),
        None => in_place(&format!("key/{key}")),
    };
    let condition =
        alias.map(|(_, alias)| json!({"ForAnyValue:StringEquals": {"kms:ResourceAliases": alias}}));
    Statement { condition, ..allow(sid, actions, vec![resource]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_allowed_however_the_stream_names_it() {
        for (key, resource, by_alias) in [
            ("12ab", "arn:aws-cn:kms:cn-north-1:1:key/12ab", false),
            ("arn:aws-cn:kms:cn-north-1:2:key/12ab", "arn:aws-cn:kms:cn-north-1:2:key/12ab", false),
            ("alias/mine", "arn:aws-cn:kms:cn-north-1:1:key/*", true),
            ("arn:aws-cn:kms:cn-north-1:2:alias/mine", "arn:aws-cn:kms:cn-north-1:2:key/*", true),
        ] {
            let stream_arn = "arn:aws-cn:kinesis:cn-north-1:1:stream/s".into();
            let needs = Needs { stream_arn, key: Some(key.into()), ..Needs::default() };
            let policy = json!(Policies::of(&[needs]));
            let statement = &policy["Statement"][1];
            assert_eq!(statement["Resource"], json!([resource]));
            let alias = &statement["Condition"]["ForAnyValue:StringEquals"]["kms:ResourceAliases"];
            assert_eq!(alias == "alias/mine", by_alias, "{key}");
        }
    }
}
