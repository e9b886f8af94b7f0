//! What `top` draws.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::symbols::bar;
use ratatui::text::Text;
use ratatui::widgets::{RenderDirection, Sparkline};

use super::history::{History, Trend};
use crate::Status;
use crate::cli::output::{self, Line, Tone, count};
use crate::cli::status::{self, Size, millis};
use crate::outcome::Outcome;

/// A look that is later than this is called out.
const OVERDUE: Duration = Duration::from_secs(3);

pub(super) struct View {
    status: Status,
    seen: Instant,
    interval: Duration,
    /// Why the last look failed.
    error: Option<String>,
    history: History,
    /// The cursor that is charted.
    chosen: Option<String>,
    colour: bool,
}

impl View {
    pub fn new(status: Status, interval: Duration) -> Self {
        let (history, colour) = (History::default(), output::has_colour(&std::io::stdout()));
        let mut view = Self {
            status,
            seen: Instant::now(),
            interval,
            error: None,
            history,
            chosen: None,
            colour,
        };
        view.keep_choice();
        view
    }

    pub fn update(&mut self, look: Outcome<Status>, now: Instant) {
        match look {
            Ok(status) => {
                self.history.add(&self.status, &status, now.duration_since(self.seen));
                (self.status, self.seen, self.error) = (status, now, None);
                self.keep_choice();
            }
            Err(error) => self.error = Some(error.to_string()),
        }
    }

    fn chosen_index(&self) -> Option<usize> {
        self.status.cursors.iter().position(|it| Some(&it.name) == self.chosen.as_ref())
    }

    /// Takes the cursor that is furthest behind, unless the chosen one is still there.
    fn keep_choice(&mut self) {
        if self.chosen_index().is_none() {
            let furthest = self.status.cursors.iter().max_by_key(|it| it.lag_records);
            self.chosen = furthest.map(|cursor| cursor.name.clone());
        }
    }

    pub fn choose(&mut self, step: isize) {
        let (Some(index), cursors) = (self.chosen_index(), &self.status.cursors) else { return };
        let index = (index + cursors.len()).saturating_add_signed(step) % cursors.len();
        self.chosen = cursors.get(index).map(|cursor| cursor.name.clone());
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let (width, height) = (usize::from(frame.area().width), frame.area().height);
        let summary = status::summary(&self.status, width);
        let chart = Length(if height < 32 { 2 } else { 4 });
        let rows = [Length(summary.len() as u16), chart, chart, Fill(1), Length(1)];
        let [top, ingest, cursor, middle, bottom] = Layout::vertical(rows).areas(frame.area());
        frame.render_widget(self.text(&summary), top);

        self.draw_trend(frame, ingest, "ingest", &self.history.ingest, |ms| {
            format!("{} behind", millis(ms))
        });
        if let Some((name, trend)) =
            self.chosen.as_ref().and_then(|name| self.history.cursors.get_key_value(name))
        {
            self.draw_trend(frame, cursor, name, trend, |lag| format!("{} unread", count(lag)));
        }

        let size = Size { width, height: Some(middle.height.into()) };
        frame.render_widget(self.text(&status::details(&self.status, size)), middle);
        frame.render_widget(self.text(&[self.footer()]), bottom);
    }

    fn draw_trend(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        name: &str,
        trend: &Trend,
        lag: impl Fn(u64) -> String,
    ) {
        let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).spacing(2).areas(area);
        let rate = |rate| format!("{} records/s", count(rate));
        self.draw_chart(frame, left, name, &trend.rate, &rate);
        self.draw_chart(frame, right, name, &trend.lag, &lag);
    }

    fn draw_chart(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        name: &str,
        samples: &VecDeque<u64>,
        label: &dyn Fn(u64) -> String,
    ) {
        let [title, bars] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        let latest = samples.front().map_or("…".into(), |&sample| label(sample));
        let room = usize::from(area.width).saturating_sub(latest.len() + 2);
        let heading = Line::new(Tone::Heading, &format!("{name:.room$}: {latest}"));
        frame.render_widget(self.text(&[heading]), title);

        let shown = samples.iter().copied().take(area.width.into());
        let peak = shown.clone().max().unwrap_or(0).max(1);
        // Each sample gets the lowest bar at least, so that a zero differs from no sample.
        let steps = u64::from(bars.height) * 8;
        let scale = |sample| {
            1 + (sample as f64 / peak as f64 * steps.saturating_sub(1) as f64).ceil() as u64
        };
        let style = if self.colour { Style::new().fg(Color::Cyan) } else { Style::new() };
        let chart =
            Sparkline::default().data(shown.map(scale)).max(steps).bar_set(bar::NINE_LEVELS);
        frame.render_widget(chart.direction(RenderDirection::RightToLeft).style(style), bars);
    }

    fn footer(&self) -> Line {
        let age = self.seen.elapsed();
        let why = match &self.error {
            Some(error) => error,
            None if age < self.interval + OVERDUE => {
                return Line::new(Tone::Faint, "q quits; Tab charts the next cursor");
            }
            None if self.status.mode.is_none() => "waiting for `fanlog run` to start",
            None => "`fanlog run` does not answer",
        };
        Line::new(Tone::Alarm, &format!("As of {} ago: {why}", millis(age.as_secs() * 1000)))
    }

    fn text(&self, lines: &[Line]) -> Text<'static> {
        let style = |tone| match tone {
            _ if !self.colour => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Faint => Style::new().dim(),
            Tone::Warning => Style::new().yellow(),
            Tone::Alarm => Style::new().red(),
        };
        let line =
            |line: &Line| ratatui::text::Line::styled(line.text().to_owned(), style(line.tone));
        lines.iter().map(line).collect()
    }
}
