//! What `top` draws for one stream.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::symbols::bar;
use ratatui::text::Text;
use ratatui::widgets::{RenderDirection, Sparkline};

use super::history::{Heat, History, Trend};
use crate::Status;
use crate::cli::output::{self, Line, Tone, count, span};
use crate::cli::status::{self, Size, millis};
use crate::outcome::Outcome;

/// A look that is later than this is called out.
const OVERDUE: Duration = Duration::from_secs(3);

/// How a chart's figures are written, and what follows the latest.
type Unit = (fn(u64) -> String, &'static str);

fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

fn latency(micros: u64) -> String {
    match micros {
        0..100_000 => format!("{:.1}ms", micros as f64 / 1000.0),
        _ => millis(micros / 1000),
    }
}

pub(super) struct View {
    status: Status,
    seen: Instant,
    interval: Duration,
    /// Why the last look failed.
    error: Option<String>,
    history: History,
    /// The cursor that is charted.
    chosen: Option<String>,
}

impl View {
    pub fn new(status: Status, interval: Duration) -> Self {
        let mut view = Self {
            status,
            seen: Instant::now(),
            interval,
            error: None,
            history: History::default(),
            chosen: None,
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

    /// The records a second that it has just ingested.
    pub fn ingest_rate(&self) -> u64 {
        self.history.ingest.rate.front().copied().unwrap_or(0)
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
        let mut summary = status::summary(&self.status, width);
        summary.push(self.hottest(width));
        let chart = Length(if height < 32 { 3 } else { 5 });
        let rows = [Length(summary.len() as u16), chart, chart, Fill(1), Length(1)];
        let [top, ingest, cursor, middle, bottom] = Layout::vertical(rows).areas(frame.area());
        frame.render_widget(styled(&summary), top);

        let units: [Unit; 3] = [(count, " records/s"), (bytes, "/s"), (millis, " behind")];
        self.draw_trend(frame, ingest, "ingest", &self.history.ingest, units);
        if let Some((name, trend)) =
            self.chosen.as_ref().and_then(|name| self.history.cursors.get_key_value(name))
        {
            self.draw_trend(
                frame,
                cursor,
                name,
                trend,
                [units[0], (latency, " per call"), (count, " unread")],
            );
        }

        let size = Size { width, height: Some(middle.height.into()) };
        frame.render_widget(styled(&status::details(&self.status, size)), middle);
        frame.render_widget(styled(&[self.footer()]), bottom);
    }

    /// As many of the busiest shards as fit a row.
    fn hottest(&self, width: usize) -> Line {
        let mut text = String::from("hottest");
        for (index, Heat { shard, bytes: rate, records }) in self.history.hottest.iter().enumerate()
        {
            let number = shard.trim_start_matches("shardId-");
            let shard = number.parse::<u64>().map_or(shard.clone(), |it| format!("shard {it}"));
            let more = format!(
                "{} {shard}: {}/s, {} records/s",
                if index == 0 { "" } else { ";" },
                bytes(*rate),
                count(*records)
            );
            if index > 0 && text.len() + more.len() > width {
                break;
            }
            text += &more;
        }
        Line::new(
            Tone::Plain,
            if self.history.hottest.is_empty() {
                "hottest no shard has new records"
            } else {
                &text
            },
        )
    }

    fn draw_trend(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        name: &str,
        trend: &Trend,
        units: [Unit; 3],
    ) {
        let areas: [_; 3] = Layout::horizontal([Fill(4), Fill(3), Fill(3)]).spacing(2).areas(area);
        let charts = [(Some(name), &trend.rate), (None, &trend.cost), (None, &trend.lag)];
        for ((area, (name, samples)), unit) in areas.into_iter().zip(charts).zip(units) {
            self.draw_chart(frame, area, name, samples, unit);
        }
    }

    fn draw_chart(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        name: Option<&str>,
        samples: &VecDeque<u64>,
        (figure, unit): Unit,
    ) {
        let [title, bars, axis] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
        let latest = samples.front().map_or("…".into(), |&sample| figure(sample) + unit);
        let room = usize::from(area.width).saturating_sub(latest.len() + 2);
        let heading = name.map_or(latest.clone(), |name| format!("{name:.room$}: {latest}"));
        frame.render_widget(styled(&[Line::new(Tone::Heading, &heading)]), title);

        let shown = samples.iter().copied().take(area.width.into());
        let peak = shown.clone().max().unwrap_or(0);
        let extent = format!("{}, peak {}", span(self.interval * area.width.into()), figure(peak));
        frame.render_widget(styled(&[Line::new(Tone::Faint, &extent)]), axis);
        let peak = peak.max(1);
        // Each sample gets the lowest bar at least, so that a zero differs from no sample.
        let steps = u64::from(bars.height) * 8;
        let scale = |sample| {
            1 + (sample as f64 / peak as f64 * steps.saturating_sub(1) as f64).ceil() as u64
        };
        let style = if has_colour() { Style::new().fg(Color::Cyan) } else { Style::new() };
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
}

fn has_colour() -> bool {
    output::has_colour(&std::io::stdout())
}

pub(super) fn styled(lines: &[Line]) -> Text<'static> {
    let colour = has_colour();
    let style = |tone| match tone {
        _ if !colour => Style::new(),
        Tone::Plain => Style::new(),
        Tone::Heading => Style::new().bold(),
        Tone::Faint => Style::new().dim(),
        Tone::Warning => Style::new().yellow(),
        Tone::Alarm => Style::new().red(),
    };
    let line = |line: &Line| ratatui::text::Line::styled(line.text().to_owned(), style(line.tone));
    lines.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::json;

    use super::*;

    /// After so many seconds of steady traffic, in which shard 1 has twice shard 0's.
    fn status(seconds: u64) -> Status {
        let shards = [0, 1].map(|index| {
            let records = 100 * (index + 1) * seconds;
            json!({
                "shard_id": format!("shardId-{index:012}"), "parents": [], "starting_hash_key": "0",
                "ending_hash_key": "0", "state": "subscribed", "delivering": true, "records": records,
                "appended_records": records, "appended_bytes": records * 1024,
            })
        });
        let status = json!({
            "stream_arn": "s", "mode": "fan-out", "shards": shards, "gaps": [],
            "log": { "records": 0, "appended_records": 300 * seconds, "bytes": 0, "paused_by": [] },
            "cursors": [{ "name": "billing", "in_use": true, "lag_records": 7, "missing_records": 0, "when_full": "refetch" }],
            "processors": [{
                "name": "billing", "handled_records": 0, "failures": 0, "dead_letters": 0, "skipped_records": 0,
                "stalls": [], "calls": 10 * seconds, "call_time_us": 125_000 * seconds,
            }],
        });
        serde_json::from_value(status).unwrap()
    }

    #[test]
    fn the_screen_has_scales_bytes_latency_and_the_hottest_shards_and_names_hidden_tables() {
        let mut view = View::new(status(5), Duration::from_secs(1));
        view.update(Ok(status(7)), view.seen + Duration::from_secs(2));
        let mut terminal = Terminal::new(TestBackend::new(80, 16)).unwrap();
        terminal.draw(|frame| view.draw(frame)).unwrap();
        let screen = terminal.backend().to_string();
        for part in [
            "hottest shard 1: 200.0 KiB/s, 200 records/s",
            "ingest: 300 records/s",
            "300.0 KiB/s",
            "30s, peak 300 ",
            "12.5ms per call",
            "no room for processors, shards",
        ] {
            assert!(screen.contains(part), "{part} is not in\n{screen}");
        }
    }
}
