//! Deleting a cursor, once the user has seen what it has not read.

use std::time::Duration;

use fanlog_storage::CursorName;
use http::Method;
use serde_json::json;

use super::seek::Consent;
use crate::cli::confirm;
use crate::cli::output::{self, count, span};
use crate::outcome::Outcome;
use crate::tools::client::{self, Client, Purpose};
use crate::tools::instance::Instance;
use crate::{Status, text};

pub(super) async fn run(instance: &Instance, name: &CursorName, consent: Consent) -> Outcome {
    let Status { cursors, fleet, .. } = client::status(instance).await?;
    let here = cursors.iter().find(|it| it.name == name.as_str());
    let in_fleet = fleet.iter().flat_map(|it| &it.cursors).find(|it| it.name == name.as_str());
    if here.is_none() && in_fleet.is_none() && (fleet.is_none() || consent.dry_run) {
        let hint = text::suggestion(name.as_str(), cursors.iter().map(|it| it.name.as_str()));
        return Err(format!("there is no cursor {name}{hint}").into());
    }
    let unread = here.map_or(0, |it| it.lag_records);
    let lag_ms = here.and_then(|it| it.lag_ms).max(in_fleet.map(|it| it.lag_ms));
    let place = if fleet.is_some() { " on this worker" } else { "" };
    let behind = lag_ms.filter(|&ms| ms > 0).map(|ms| span(Duration::from_millis(ms)));
    let behind = behind.map(|it| format!(", and is {it} behind")).unwrap_or_default();
    let what = format!("Cursor {name} has {} unread records{place}{behind}.", count(unread));

    let asks = !consent.yes && !consent.dry_run;
    if asks {
        confirm::ask(format!("{what} Delete it?")).await?;
    }
    if !consent.dry_run {
        let delete = async |client: &mut Client| {
            client.call(Method::DELETE, &format!("cursors/{name}")).await
        };
        Client::with(instance, Purpose::Change, delete).await?;
    }
    match (consent.json, consent.dry_run) {
        (true, dry_run) => {
            let report = json!({"cursor": name, "applied": !dry_run, "unread_records": unread, "lag_ms": lag_ms});
            output::print_json([report]).await
        }
        (false, true) => output::print(format!("{what}\n")).await,
        (false, false) if asks => output::print("Deleted it.\n".into()).await,
        (false, false) => output::print(format!("{what} Deleted it.\n")).await,
    }
}
