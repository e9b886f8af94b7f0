//! A processor whose settings are right, and listing them.

use std::time::Duration;

use fanlog_storage::CursorName;

use super::effective::{EffectiveConfig, Key, Origin, Section};
use super::role::ProcessorRole;
use super::secrets::EnvRefs;
use super::values::{Choice, Size, TimeSpan};
use crate::aws::Arn;
use crate::cursor::control::HandlerId;
use crate::handler::child::Program;
use crate::handler::destination::Destination;
use crate::handler::function::FunctionName;
use crate::handler::webhook::Endpoint;
use crate::handler::{kcl, lambda};
use crate::processor::ProcessorOptions;
use crate::{Aggregates, Filter, OnGap, SeekTo, WhenFull};

#[derive(Debug)]
pub(crate) struct ProcessorConfig {
    pub name: CursorName,
    /// The variables that its settings name.
    pub env_refs: EnvRefs,
    pub(super) ca_pem: Option<Vec<u8>>,
    pub handler: HandlerConfig,
    pub from: Option<SeekTo>,
    pub options: ProcessorOptions,
    pub tumbling_window: Option<Duration>,
    pub role: ProcessorRole,
    pub filters: Vec<Filter>,
    pub forward: Option<Endpoint>,
    pub destination: Option<Destination>,
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub when_full: WhenFull,
    pub unsynced: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum HandlerConfig {
    Kcl(Program, kcl::Timing),
    Lambda(Program, lambda::Limits),
    Function(FunctionName),
    Webhook(Endpoint),
}

impl HandlerConfig {
    /// What it runs as children, if it runs any.
    pub fn program(&self) -> Option<&Program> {
        match self {
            Self::Kcl(program, _) | Self::Lambda(program, _) => Some(program),
            Self::Function(_) | Self::Webhook(_) => None,
        }
    }

    /// It is the same on every worker, wherever the program is installed.
    pub fn id(&self) -> HandlerId {
        let words = match self {
            Self::Kcl(program, _) | Self::Lambda(program, _) => {
                [&program.typed[..], &program.args].concat()
            }
            Self::Function(name) => vec![name.to_string()],
            Self::Webhook(endpoint) => vec![endpoint.url().expose().into()],
        };
        HandlerId(crc32fast::hash(words.join("\0").as_bytes()))
    }
}

impl ProcessorConfig {
    /// A handler that is not deployed passes for a function with the processor's name.
    pub fn function_arn(&self, stream: Arn<'_>) -> String {
        let account = self.role.assumed().map_or(stream.account, |role| Arn::of(&role.arn).account);
        match (&self.handler, Arn { account, ..stream }) {
            (HandlerConfig::Function(name), caller) => name.arn(caller),
            (_, caller) => caller.function(self.name.as_str()),
        }
    }

    /// Says which variables its children lack because `others` name them, if they lack any.
    pub fn describe_hidden(&self, others: &EnvRefs) -> Option<String> {
        others.describe_hidden(self.name.as_str(), &self.env_refs, self.handler.program()?)
    }

    /// Adds the settings that were not typed. Those that KCL has too are from `of_kcl`.
    pub(super) fn list(&self, effective: &mut EffectiveConfig, of_kcl: Origin) {
        let (key, options) =
            (|key: &str| Key(Section::Processor(self.name.to_string()), key.into()), self.options);
        let mut add = |name, value: &dyn ToString, origin| {
            effective.add(key(name), &value.to_string(), origin)
        };
        add("max_batch_records", &options.max_batch_records, of_kcl);
        add("shutdown_grace", &TimeSpan(options.shutdown_grace), of_kcl);
        match &self.handler {
            HandlerConfig::Kcl(_, timing) => {
                timing.timeout.inspect(|&it| add("timeout", &TimeSpan(it), of_kcl));
                timing.empty_calls.inspect(|&it| add("empty_calls", &TimeSpan(it), of_kcl));
            }
            _ => add("timeout", &TimeSpan(options.timeout), Origin::Default),
        }
        if let HandlerConfig::Lambda(_, limits) = &self.handler {
            add("concurrency", &limits.concurrency, Origin::Default);
            add("max_idle", &TimeSpan(limits.max_idle), Origin::Default);
            add("shared_tmp", &limits.shared_tmp, Origin::Default);
        }
        let defaults: [(_, &dyn ToString); 12] = [
            ("max_batch_bytes", &Size(options.max_batch_bytes as u64)),
            ("batch_window", &TimeSpan(options.batch_window)),
            ("first_backoff", &TimeSpan(options.first_backoff)),
            ("max_backoff", &TimeSpan(options.max_backoff)),
            ("bisect", &options.bisect),
            ("on_exhausted", &Choice(options.on_exhausted)),
            ("parallelism", &options.parallelism),
            ("max_dead_letter_bytes", &Size(options.max_dead_letter_bytes)),
            ("aggregates", &Choice(self.aggregates)),
            ("on_gap", &Choice(self.on_gap)),
            ("when_full", &Choice(self.when_full)),
            ("unsynced", &self.unsynced),
        ];
        defaults.into_iter().for_each(|(name, value)| add(name, value, Origin::Default));
        if let Some(program) = self.handler.program() {
            // Which file its name stands for is part of the settings.
            add("program", &program.path.display(), of_kcl);
            effective.tie(&key("program"), (&program.args, &program.dir));
        }
        effective.tie(&key("ca_file"), &self.ca_pem);
    }
}
