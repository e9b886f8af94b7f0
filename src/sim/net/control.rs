//! `POST /_sim/<action>`: faults for those who run the simulator as a separate process.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use http::uri::Authority;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use crate::sim::error::{Result, SimError};
use crate::sim::{Fault, Interruption, SimStream, clock};

pub(super) const PREFIX: &str = "/_sim/";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
enum Action {
    Fault(FaultSpec),
    ClearFaults {},
    GoAway {},
    DropConnections {},
    Outage { duration: String },
    Interrupt { stream: String, shard: String, kind: Kind, name: Option<String> },
    Age { stream: String, duration: String },
    Retention { stream: String, duration: String },
    ExpireShard { stream: String, shard: String },
    HideChildren { stream: String, on: bool },
    FreezeListing { stream: String, on: bool },
    AutoDistribution { stream: String, on: bool },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultSpec {
    error: Option<String>,
    delay: Option<String>,
    #[serde(default)]
    hang: bool,
    operation: Option<String>,
    shard: Option<String>,
    access_key: Option<String>,
    times: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Exception,
    ErrorMessage,
    Reset,
    End,
    CutFrame,
    BadChecksum,
    UnknownEvent,
    Silence,
}

pub(super) fn handle(
    server: &Arc<Server>,
    action: &str,
    head: &Parts,
    body: &[u8],
) -> Result<Vec<u8>> {
    refuse_browsers(head)?;
    let body = if body.is_empty() { b"{}" } else { body };
    let action = serde_json::from_slice(body)
        .and_then(|members: serde_json::Value| serde_json::from_value(json!({ action: members })))
        .map_err(|error| SimError::invalid(format!("{PREFIX}{action}: {error}")))?;

    let find = |name: &str| server.service.stream(name).map(SimStream::new);
    match action {
        Action::Fault(spec) => server.service.faults.add(fault(spec)?),
        Action::ClearFaults {} => server.service.faults.clear(),
        Action::GoAway {} => server.go_away(),
        Action::DropConnections {} => server.drop_connections(),
        Action::Outage { duration } => {
            // It has to end by itself, as it cuts off this route too.
            let (duration, ending) = (parse_duration(&duration)?, Arc::clone(server));
            server.set_outage(true);
            server.spawn(async move {
                tokio::time::sleep(duration).await;
                ending.set_outage(false);
            });
        }
        Action::Interrupt { stream, shard, kind, name } => {
            let interrupted = find(&stream)?.interrupt(&shard, interruption(kind, name));
            return Ok(json!({ "interrupted": interrupted }).to_string().into());
        }
        Action::Age { stream, duration } => find(&stream)?.age(parse_duration(&duration)?),
        Action::Retention { stream, duration } => {
            find(&stream)?.set_retention(parse_duration(&duration)?);
        }
        Action::ExpireShard { stream, shard } => find(&stream)?.expire_shard(&shard)?,
        Action::HideChildren { stream, on } => find(&stream)?.hide_children(on),
        Action::FreezeListing { stream, on } => find(&stream)?.freeze_listing(on),
        Action::AutoDistribution { stream, on } => find(&stream)?.report_auto_distribution(on),
    }
    Ok(b"{}".to_vec())
}

/// This route takes no signature. A web page cannot send JSON to another origin unasked, and one
/// that points its own name at loopback gives that name away in `Host`.
fn refuse_browsers(head: &Parts) -> Result<()> {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let media_type = header(CONTENT_TYPE).and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        return Err(SimError::invalid("send content-type: application/json"));
    }
    let authority = head.uri.authority().cloned().or_else(|| header(HOST)?.parse().ok());
    let host = authority.as_ref().map_or("", Authority::host).trim_matches(['[', ']']);
    if host != "localhost" && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return Err(SimError::invalid(
            "address the simulator as localhost or by a loopback address",
        ));
    }
    Ok(())
}

fn fault(spec: FaultSpec) -> Result<Fault> {
    let mut fault = match (spec.error, spec.delay, spec.hang) {
        (Some(name), None, false) => Fault::error(name),
        (None, Some(delay), false) => Fault::delay(parse_duration(&delay)?),
        (None, None, true) => Fault::hang(),
        _ => return Err(SimError::invalid("give exactly one of error, delay and hang")),
    };
    if let Some(operation) = spec.operation {
        fault = fault.operation(operation);
    }
    if let Some(shard) = spec.shard {
        fault = fault.shard(shard);
    }
    if let Some(access_key) = spec.access_key {
        fault = fault.access_key(access_key);
    }
    if let Some(times) = spec.times {
        fault = fault.times(times);
    }
    Ok(fault)
}

fn interruption(kind: Kind, name: Option<String>) -> Interruption {
    let name = name.unwrap_or_else(|| "InternalFailureException".to_owned());
    match kind {
        Kind::Exception => Interruption::Exception(name),
        Kind::ErrorMessage => {
            Interruption::ErrorMessage { code: name, message: "injected fault".to_owned() }
        }
        Kind::Reset => Interruption::Reset,
        Kind::End => Interruption::End,
        Kind::CutFrame => Interruption::CutFrame,
        Kind::BadChecksum => Interruption::BadChecksum,
        Kind::UnknownEvent => Interruption::UnknownEvent,
        Kind::Silence => Interruption::Silence,
    }
}

fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text).map(clock::bounded).map_err(|error| {
        SimError::invalid(format!("{text:?} is not a duration such as \"5s\": {error}"))
    })
}
