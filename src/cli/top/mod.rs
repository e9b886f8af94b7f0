//! `fanlog top`: the status screen, live, with the recent past of rates and lags.
//!
//! Keys and signals are served while a look is under way, so a `run` that hangs cannot trap the
//! terminal.

mod history;
mod streams;
mod view;

use std::io::{IsTerminal, stdout};
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use streams::StreamsView;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::{Location, output};
use crate::outcome::Outcome;
use crate::settings::values::TimeSpan;
use crate::status::overview::Overview;
use crate::tools::overview::Subject;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Keys: q quits; Tab and the arrows choose the cursor that is charted. With several
streams, s shows the next one, and S the one before.

Examples:
  fanlog top --data-dir ./orders
  fanlog top --data-dir ./orders --interval 10s --json >> status.jsonl"
)]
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
        let subject = args.location.subject()?;
        let first = subject.look(true).await?;
        let mut looks = pin!(looks(subject, is_running(&first), args.interval));
        if !args.json {
            return show(StreamsView::new(first, args.interval), looks).await;
        }
        print(first).await?;
        while let Some(look) = looks.next().await {
            match look {
                Ok(overview) => print(overview).await?,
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

async fn print(overview: Overview) -> Outcome {
    match overview.only() {
        Some(status) => output::print_json([status]).await,
        None => output::print_json([&overview]).await,
    }
}

fn is_running(overview: &Overview) -> bool {
    let mut statuses = overview.streams.iter().filter_map(|stream| stream.status.as_ref());
    statuses.any(|status| status.mode.is_some())
}

/// A look after each interval. A stopped directory is opened once, and then left unlocked.
fn looks(
    subject: Subject,
    running: bool,
    interval: Duration,
) -> impl Stream<Item = Outcome<Overview>> {
    futures_util::stream::unfold((subject, running), move |(subject, running)| async move {
        tokio::time::sleep(interval).await;
        while !running && !subject.may_be_running().await {
            tokio::time::sleep(interval).await;
        }
        let look = subject.look(true).await;
        let running = look.as_ref().map_or(true, is_running);
        Some((look, (subject, running)))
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

async fn show(
    mut view: StreamsView,
    mut looks: impl Stream<Item = Outcome<Overview>> + Unpin,
) -> Outcome {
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
                    KeyCode::Char('s') => view.choose_stream(1),
                    KeyCode::Char('S') => view.choose_stream(-1),
                    _ => {}
                }
            }
            // The screen says how old it is when looks stop coming.
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
    }
    Ok(())
}
