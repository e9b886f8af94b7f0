//! `fanlog top`: the status screen, live, with the recent past of rates and lags.
//!
//! Keys and signals are served while a look is under way, so a `run` that hangs cannot trap the
//! terminal.

mod history;
mod view;

use std::io::{IsTerminal, stdout};
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use view::View;

use super::{Location, output};
use crate::Status;
use crate::outcome::Outcome;
use crate::server::socket;
use crate::settings::values::TimeSpan;
use crate::tools::client::{self, Instance};

#[derive(Debug, clap::Args)]
#[command(after_help = "Keys: q quits; Tab and the arrows choose the cursor that is charted.

Examples:
  fanlog top --data-dir ./orders
  fanlog top --data-dir ./orders --interval 10s --json >> status.jsonl")]
pub(super) struct Args {
    #[command(flatten)]
    location: Location,
    /// The time between looks, from 100ms to 1h
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Print each look as a line of JSON; this needs no terminal
    #[arg(long)]
    json: bool,
}

fn interval(text: &str) -> Result<Duration, String> {
    let TimeSpan(interval) = text.parse()?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    allowed.contains(&interval).then_some(interval).ok_or("expected 100ms to 1h".into())
}

pub(super) async fn run(args: Args, stop: impl Future<Output = ()>) -> Outcome {
    if !args.json && !stdout().is_terminal() {
        return Err(
            "`fanlog top` needs a terminal; use `fanlog status`, or `fanlog top --json`".into()
        );
    }
    let (mut hangup, mut quit) = (signal(SignalKind::hangup())?, signal(SignalKind::quit())?);
    let watch = async {
        // A wrong directory is told before the screen is taken.
        let instance = args.location.instance()?;
        let first = client::fleet_status(&instance).await?;
        let mut looks = pin!(looks(instance, first.mode.is_some(), args.interval));
        if !args.json {
            return show(View::new(first, args.interval), looks).await;
        }
        output::print_json([first]).await?;
        while let Some(look) = looks.next().await {
            match look {
                Ok(status) => output::print_json([status]).await?,
                Err(error) => output::warn(error),
            }
        }
        Ok(())
    };
    tokio::select! {
        result = watch => result,
        () = stop => Ok(()),
        _ = hangup.recv() => Ok(()),
        _ = quit.recv() => Ok(()),
    }
}

/// A status after each interval. A stopped directory is opened once, and then left unlocked.
fn looks(
    instance: Instance,
    running: bool,
    interval: Duration,
) -> impl Stream<Item = Outcome<Status>> {
    async fn next(instance: &Instance, running: bool, interval: Duration) -> Outcome<Status> {
        tokio::time::sleep(interval).await;
        while !running
            && let Instance::Dir(dir) = instance
            && socket::connect(dir).await.is_err()
        {
            tokio::time::sleep(interval).await;
        }
        client::fleet_status(instance).await
    }
    futures_util::stream::unfold((instance, running), move |(instance, running)| async move {
        let look = next(&instance, running, interval).await;
        let running = !look.as_ref().is_ok_and(|status| status.mode.is_none());
        Some((look, (instance, running)))
    })
}

/// The terminal, in raw mode and on its other screen until this is dropped. A panic restores it too.
///
/// Ratatui's own drop would panic over a terminal that has hung up.
struct Screen(ManuallyDrop<DefaultTerminal>);

impl Screen {
    fn take() -> Outcome<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
        let terminal = terminal.map_err(|error| format!("cannot use the terminal: {error}"))?;
        Ok(Self(ManuallyDrop::new(terminal)))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal has gone.
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

async fn show(mut view: View, mut looks: impl Stream<Item = Outcome<Status>> + Unpin) -> Outcome {
    let mut screen = Screen::take()?;
    let (sender, mut events) = mpsc::channel(16);
    std::thread::Builder::new()
        .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
    loop {
        screen.0.draw(|frame| view.draw(frame))?;
        tokio::select! {
            Some(look) = looks.next() => view.update(look, Instant::now()),
            Some(event) = events.recv() => {
                let event = event.map_err(|error| format!("cannot read the terminal: {error}"))?;
                let Event::Key(key) = event else { continue };
                match key.code {
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                    KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                    KeyCode::Tab | KeyCode::Down | KeyCode::Right => view.choose(1),
                    KeyCode::BackTab | KeyCode::Up | KeyCode::Left => view.choose(-1),
                    _ => {}
                }
            }
            // The screen says how old it is when looks stop coming.
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
    }
    Ok(())
}
