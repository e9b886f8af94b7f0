//! Refusing a configuration in which a processor has only changed its name. Under the new name it
//! would start anew: it would get records twice, or never get its backlog.

use crate::config::StreamConfig;
use crate::cursor::control::Controls;
use crate::{Consumer, Error, Result};

pub(super) async fn check(consumer: &Consumer, config: &StreamConfig) -> Result<()> {
    let (registry, mut new) = (consumer.registry(), Vec::new());
    for processor in config.processors.iter().filter(|it| !registry.has(&it.name)) {
        if !registry.store()?.has(&processor.name).await? {
            new.push(processor.name.as_str());
        }
    }
    if new.is_empty() {
        return Ok(());
    }
    check_against(&registry.store()?.controls().await?, config, |name| new.contains(&name))
}

/// `is_new` says whether a processor has no cursor yet.
pub(crate) fn check_against(
    controls: &Controls,
    config: &StreamConfig,
    is_new: impl Fn(&str) -> bool,
) -> Result<()> {
    let configured = config.processor_names();
    for added in config.processors.iter().filter(|it| is_new(it.name.as_str())) {
        let mut dropped = controls.iter().filter(|(name, _)| !configured.contains(*name));
        let (new, handler) = (&added.name, Some(added.handler_id()));
        if let Some((old, _)) = dropped.find(|(_, control)| control.processor == handler) {
            return Err(Error::invalid(format_args!(
                "processor {new} has the handler of {old}, which is no longer configured. To go on \
                 where {old} stopped, run `fanlog cursor rename {old} {new}`; to start anew, run \
                 `fanlog cursor create {new}`"
            )));
        }
    }
    Ok(())
}
