//! Keeping clients off a processor's cursor, and off a cursor's policy.
//!
//! A cursor is a processor's while the configuration names the processor, and afterwards until it is
//! disowned. So it is safe while the processor is starting or down, and while `run` is stopped.

use fanlog_storage::CursorName;

use super::caller::Caller;
use super::problem::Reply;
use super::wire::Options;
use crate::{Consumer, Error, ErrorKind, Result};

/// Asks only memory, since each fetch does this: a reload can give a processor a cursor that
/// clients have open.
pub(super) fn check_known(consumer: &Consumer, name: &CursorName) -> Result<()> {
    check_unconfigured(consumer, name)?;
    consumer.registry().table.control(name).processor.map_or(Ok(()), |_| Err(owned(name)))
}

/// Asks the store, of which a worker that has just started has seen nothing.
pub(super) async fn check_stored(consumer: &Consumer, name: &CursorName) -> Result<()> {
    let controls = consumer.registry().store()?.controls().await?;
    controls.get(name).and_then(|control| control.processor).map_or(Ok(()), |_| Err(owned(name)))
}

/// A lone `run` knows that a processor which its configuration lacks is gone. A stopped directory
/// does not, and neither does a worker, whose peers can have other configurations.
pub(super) async fn check_deletion(consumer: &Consumer, name: &CursorName) -> Result<()> {
    check_unconfigured(consumer, name)?;
    if consumer.host().reloads().are_taken()
        && consumer.registry().log().state(|state| state.has_whole_stream())
    {
        return Ok(());
    }
    check_stored(consumer, name).await
}

pub(super) fn check_unconfigured(consumer: &Consumer, name: &CursorName) -> Result<()> {
    if !consumer.registry().table.is_reserved(name) {
        return Ok(());
    }
    let message = format_args!(
        "cursor {name} belongs to a processor; use another name or `fanlog read`, or first take \
         the processor out of the configuration and reload"
    );
    Err(Error::new(ErrorKind::InUse, message))
}

fn owned(name: &CursorName) -> Error {
    let message = format_args!(
        "cursor {name} belongs to a processor, which would miss its records; use another name or \
         `fanlog read`, or if that is meant, first run `fanlog cursor disown {name}`"
    );
    Error::new(ErrorKind::InUse, message)
}

/// What a full log does is stored, and can hold up everyone or lose records, so it is no part of pulling.
pub(super) fn check_policy(
    consumer: &Consumer,
    caller: &Caller,
    name: &CursorName,
    asked: Option<Options>,
) -> Reply<()> {
    let stored = || consumer.registry().when_full(name).unwrap_or_default();
    match asked.and_then(|options| options.when_full) {
        Some(asked) if !caller.is_admin() && asked != stored() => {
            Err(caller.refusal("change when_full"))
        }
        _ => Ok(()),
    }
}
