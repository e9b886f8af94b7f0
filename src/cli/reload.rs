//! `fanlog reload`: has a running `fanlog run` read its files again.

use fanlog_storage::CursorName;

use super::{Location, output};
use crate::host::reload::{Changed, NOT_RUNNING, Reload, Reloaded, WorkerReloaded};
use crate::outcome::Outcome;
use crate::text;
use crate::tools::client::{Client, Purpose};
use crate::tools::overview::Subject;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "New processors and streams start, removed ones finish their calls and stop, and \
changed ones do both. A bad file changes nothing. In a fleet each worker reads its own files.

Examples:
  fanlog reload --config fanlog.toml --dry-run
  fanlog reload --data-dir ./orders --restart billing"
)]
pub(super) struct Args {
    #[command(flatten)]
    pub location: Location,
    /// Also start this processor again, such as for a new program under the same name; may be repeated
    #[arg(long, value_name = "NAME")]
    restart: Vec<CursorName>,
    /// In a fleet, reload only this worker
    #[arg(long)]
    local: bool,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Print the outcome as one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(Args { location, restart, local, dry_run, json }: Args) -> Outcome {
    let request = Reload { dry_run, restart, local, ..Reload::default() };
    let reload = async |client: &mut Client| client.post("reload", &request).await;
    let subject = location.subject()?;
    let process = match &subject {
        Subject::Several { .. } if !subject.may_be_running().await => {
            return Err(NOT_RUNNING.into());
        }
        Subject::One(process) | Subject::Several { process, .. } => process,
    };
    let reloaded: Reloaded = Client::with(process, Purpose::Look, reload).await?;
    let printed = match json {
        true => output::print_json([&reloaded]).await,
        false => output::print(render(&reloaded)).await,
    };
    let mut errors = reloaded.failures.clone();
    for WorkerReloaded { worker, reloaded, error } in &reloaded.other_workers {
        let failures = reloaded.iter().flat_map(|reloaded| &reloaded.failures);
        errors.extend(failures.map(|why| format!("on worker {}, {why}", text::printable(worker))));
        errors.extend(error.clone());
    }
    let last = errors.pop();
    errors.into_iter().for_each(output::warn);
    last.map_or(printed, |error| Err(error.into()))
}

fn render(reloaded: &Reloaded) -> String {
    let own = describe(reloaded);
    let (mut text, mut alike) = (own.clone(), 0);
    for WorkerReloaded { worker, reloaded, .. } in &reloaded.other_workers {
        match reloaded.as_ref().map(describe) {
            Some(other) if other == own => alike += 1,
            Some(other) => text += &format!("\nOn worker {}:\n{other}", text::printable(worker)),
            None => {}
        }
    }
    if alike > 0 {
        format!("{text}\nOther workers on which it is as on this one: {alike}.\n")
    } else {
        text
    }
}

fn describe(
    Reloaded {
        applied,
        changes,
        started,
        stopped,
        restarted,
        finishing,
        needs_restart,
        streams,
        ..
    }: &Reloaded,
) -> String {
    let change = |Changed { setting, before, after }: &Changed| match (before, after) {
        (Some(before), Some(after)) if before == after => {
            format!("~ {setting} = {after}, with new content")
        }
        (Some(before), Some(after)) => format!("~ {setting} = {after}, was {before}"),
        (None, value) => format!("+ {setting} = {}", value.as_deref().unwrap_or_default()),
        (Some(before), None) => format!("- {setting} = {before}"),
    };
    let mut lines: Vec<_> = changes.iter().map(change).collect();
    let deeds = [
        (started, ["Would start", "Started"], ""),
        (restarted, ["Would restart", "Restarted"], ""),
        (
            stopped,
            ["Would stop", "Stopped"],
            " A cursor stays until `fanlog cursor delete` removes it.",
        ),
        (finishing, ["Still finishing calls"; 2], ""),
    ];
    for (names, deed, note) in deeds.into_iter().filter(|(names, ..)| !names.is_empty()) {
        let names = Vec::from_iter(names.iter().map(CursorName::as_str)).join(", ");
        lines.push(format!("{}: {names}.{note}", deed[usize::from(*applied)]));
    }
    let deeds = [
        (&streams.added, ["Would add", "Added"]),
        (&streams.restarted, ["Would restart", "Restarted"]),
    ];
    for (names, deed) in deeds {
        let deed = deed[usize::from(*applied)];
        lines.extend(names.iter().map(|name| format!("{deed} stream {name}.")));
    }
    for removed in &streams.removed {
        let deed = if *applied { "Removed" } else { "Would remove" };
        lines.push(format!("{deed} stream {}: {}.", removed.name, removed.leftovers()));
    }
    if lines.is_empty() {
        lines.push("Nothing has changed.".into());
    }
    if !needs_restart.is_empty() {
        lines.push(format!(
            "These take effect only when `fanlog run` is started again: {}.",
            needs_restart.join(", ")
        ));
    }
    lines.iter().map(|line| text::printable(line) + "\n").collect()
}
