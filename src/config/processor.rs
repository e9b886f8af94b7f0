//! A processor whose settings are right, and listing them.

use std::sync::Arc;

use fanlog_storage::CursorName;

use super::effective::{EffectiveConfig, Key, Origin, Section};
use super::role::ProcessorRole;
use super::secrets::EnvRefs;
use crate::aws::Arn;
use crate::cursor::control::HandlerId;
use crate::handler::destination::Destination;
use crate::handler::kind::HandlerConfig;
use crate::handler::webhook::Endpoint;
use crate::processor::ProcessorOptions;
use crate::settings::Declaration;
use crate::settings::values::TimeSpan;
use crate::{Aggregates, Filter, OnGap, SeekTo, WhenFull};

#[derive(Clone, Debug)]
pub(crate) struct ProcessorConfig {
    pub name: CursorName,
    /// The streams that it is for, if streams have tables.
    pub streams: Vec<String>,
    /// The variables that its settings name.
    pub env_refs: EnvRefs,
    pub(super) ca_pem: Option<Vec<u8>>,
    /// Each of its keys, with its value as that may be shown if it is set.
    pub(super) listed: Vec<(&'static Declaration, Option<String>)>,
    /// Its streams share it, and so whatever it limits.
    pub handler: Arc<dyn HandlerConfig>,
    pub from: Option<SeekTo>,
    pub options: ProcessorOptions,
    pub role: ProcessorRole,
    pub filters: Vec<Filter>,
    pub forward: Option<Endpoint>,
    pub destination: Option<Destination>,
    pub aggregates: Aggregates,
    pub on_gap: OnGap,
    pub when_full: WhenFull,
    pub unsynced: bool,
}

impl ProcessorConfig {
    pub fn handler_id(&self) -> HandlerId {
        HandlerId(crc32fast::hash(self.handler.identity().join("\0").as_bytes()))
    }

    /// A handler that is not deployed passes for a function with the processor's name.
    pub fn function_arn(&self, stream: Arn<'_>) -> String {
        let account = self.role.assumed().map_or(stream.account, |role| Arn::of(&role.arn).account);
        match (self.handler.function(), Arn { account, ..stream }) {
            (Some(name), caller) => name.arn(caller),
            (None, caller) => caller.function(self.name.as_str()),
        }
    }

    /// Says which variables its children lack because `others` name them, if they lack any.
    pub fn describe_hidden(&self, others: &EnvRefs) -> Option<String> {
        others.describe_hidden(self.name.as_str(), &self.env_refs, self.handler.program()?)
    }

    /// Adds the settings that are not listed yet. Those that are set come from `origin`.
    pub(super) fn list(&self, effective: &mut EffectiveConfig, origin: Origin) {
        let key = |key: &str| Key(Section::Processor(self.name.to_string()), key.into());
        for (declared, value) in &self.listed {
            match (value, (declared.default)()) {
                (Some(value), _) => effective.add(key(declared.key), value, origin),
                (None, Some(default)) => {
                    effective.add(key(declared.key), &default, Origin::Default)
                }
                (None, None) => {}
            }
        }
        if self.handler.has_timeout() {
            effective.add(
                key("timeout"),
                &TimeSpan(self.options.timeout).to_string(),
                Origin::Default,
            );
        }
        if let Some(program) = self.handler.program() {
            // Which file its name stands for is part of the settings.
            let origin = if origin == Origin::File { Origin::Default } else { origin };
            effective.add(key("program"), &program.path.to_string_lossy(), origin);
            effective.tie(&key("program"), (&program.args, &program.dir));
        }
        effective.tie(&key("ca_file"), &self.ca_pem);
    }
}
