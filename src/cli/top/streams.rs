//! What `top` draws for a process's streams: all of them together, or one in full.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;

use super::view::{View, styled};
use crate::cli::output::{Line, Tone, count};
use crate::cli::status::{Size, streams};
use crate::outcome::Outcome;
use crate::status::overview::Overview;

pub(super) struct StreamsView {
    overview: Overview,
    interval: Duration,
    /// One for each stream whose log is open.
    views: BTreeMap<String, View>,
    /// The stream that is shown in full. With none, all share the screen.
    chosen: Option<String>,
    /// Why the last look failed.
    error: Option<String>,
}

impl StreamsView {
    pub fn new(overview: Overview, interval: Duration) -> Self {
        let (views, chosen, error) = Default::default();
        let mut view = Self { overview: overview.clone(), interval, views, chosen, error };
        view.update(Ok(overview), Instant::now());
        view
    }

    pub fn update(&mut self, look: Outcome<Overview>, now: Instant) {
        self.error = look.as_ref().err().map(ToString::to_string);
        let Ok(overview) = look else {
            let error = self.error.as_deref().unwrap_or_default();
            return self.views.values_mut().for_each(|view| view.update(Err(error.into()), now));
        };
        let mut before = std::mem::take(&mut self.views);
        for stream in &overview.streams {
            let Some(status) = stream.status.clone() else { continue };
            let view = match before.remove(&stream.name) {
                Some(mut view) => {
                    view.update(Ok(status), now);
                    view
                }
                None => View::new(status, self.interval),
            };
            self.views.insert(stream.name.clone(), view);
        }
        self.chosen.take_if(|name| !self.views.contains_key(name));
        self.overview = overview;
    }

    fn shown(&self) -> Option<&String> {
        self.overview.only().and(self.views.keys().next()).or(self.chosen.as_ref())
    }

    /// Charts another of the shown stream's cursors.
    pub fn choose(&mut self, step: isize) {
        if let Some(view) = self.shown().cloned().and_then(|name| self.views.get_mut(&name)) {
            view.choose(step);
        }
    }

    /// The screen for all streams comes between the last and the first.
    pub fn choose_stream(&mut self, step: isize) {
        let choices =
            Vec::from_iter([None].into_iter().chain(self.views.keys().cloned().map(Some)));
        let index = choices.iter().position(|it| *it == self.chosen).unwrap_or(0);
        let index = (index + choices.len()).saturating_add_signed(step) % choices.len();
        self.chosen = choices.into_iter().nth(index).flatten();
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        if let Some(view) = self.shown().and_then(|name| self.views.get(name)) {
            return view.draw(frame);
        }
        let width = frame.area().width.into();
        let mut summary = streams::summary(&self.overview, width);
        summary.push(self.ingest());
        let rows = [Length(summary.len() as u16), Fill(1), Length(1)];
        let [top, middle, bottom] = Layout::vertical(rows).areas(frame.area());
        let details =
            streams::details(&self.overview, Size { width, height: Some(middle.height.into()) });
        let footer = match &self.error {
            Some(error) => Line::new(Tone::Alarm, &format!("This is out of date: {error}")),
            None => Line::new(Tone::Faint, "q quits; s shows the next stream in full"),
        };
        for (lines, area) in [(summary, top), (details, middle), (vec![footer], bottom)] {
            frame.render_widget(styled(&lines), area);
        }
    }

    /// The records a second of all streams, and of the busiest.
    fn ingest(&self) -> Line {
        let mut rates =
            Vec::from_iter(self.views.iter().map(|(name, view)| (view.ingest_rate(), name)));
        rates.sort_by_key(|(rate, _)| std::cmp::Reverse(*rate));
        let mut text = format!("ingest  {} records/s", count(rates.iter().map(|it| it.0).sum()));
        for (rate, name) in rates.into_iter().take(3).filter(|(rate, _)| *rate > 0) {
            text += &format!("; {name} {}", count(rate));
        }
        Line::new(Tone::Plain, &text)
    }
}
