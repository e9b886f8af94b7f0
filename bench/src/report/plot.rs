//! Reports as SVG: a line for each peer or target, a dot for each round and a mark at the median.

use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Report;
use super::numbers::{Spread, grouped, rounded};
use super::table::{AGAIN, Absence};
use super::target::Verdict;
use crate::outcome::Outcome;

const PLOT_WIDTH: u32 = 440;
const LINE_HEIGHT: u32 = 24;
const TITLE_HEIGHT: u32 = 40;
const AXIS_HEIGHT: u32 = 34;
/// The room for the median, at the right.
const VALUE_WIDTH: u32 = 90;
/// Samples that differ more than this get a logarithmic axis.
const WIDEST_LINEAR: f64 = 20.0;

const INK: RGBColor = RGBColor(36, 41, 47);
const GRID: RGBColor = RGBColor(225, 228, 232);
const GREY: RGBColor = RGBColor(120, 128, 138);
const BLUE: RGBColor = RGBColor(0, 114, 178);
const ORANGE: RGBColor = RGBColor(213, 94, 0);

struct Panel {
    title: String,
    lines: Vec<Line>,
    /// Where to draw a rule.
    limit: Option<f64>,
}

struct Line {
    label: String,
    samples: Vec<f64>,
    value: String,
    color: RGBColor,
}

/// A panel for each main figure. The baseline is grey.
pub fn scenario(report: &Report) -> Outcome<String> {
    let table = &report.table;
    let panel = |figure: &String| {
        let lines = table.rows.iter().enumerate().map(|(place, row)| Line {
            label: row.label.clone(),
            samples: row.samples(figure),
            value: match row.absence {
                None => row.median(figure).map(rounded).unwrap_or_default(),
                Some(Absence::NotRun(_)) => "not run".into(),
                Some(Absence::Failed(_)) => "failed".into(),
            },
            color: if table.has_ratios() && place == 0 || row.name == AGAIN { GREY } else { BLUE },
        });
        let smoke = if report.smoke { ", in a smoke run" } else { "" };
        let title = format!("{}: {figure}{smoke}", report.scenario);
        Panel { title, lines: lines.collect(), limit: None }
    };
    let figures = if table.has_ratios() { &table.compared } else { &table.others };
    draw(&figures.iter().map(panel).collect::<Vec<_>>())
}

pub fn has_targets(reports: &[Report]) -> bool {
    reports.iter().any(|report| !report.table.targets.is_empty())
}

pub fn targets(reports: &[Report]) -> Outcome<String> {
    let lines = reports.iter().flat_map(|report| &report.table.targets).map(|target| {
        let (value, color) = match target.verdict {
            Verdict::Met => ("met", BLUE),
            Verdict::Missed => ("missed", ORANGE),
            Verdict::NotRun => ("not run", GREY),
            Verdict::Failed => ("failed", ORANGE),
            Verdict::NotJudged => ("not judged", GREY),
        };
        let samples = target.measured.iter().map(|&it| target.bound.share(it));
        let samples = samples.filter(|share| share.is_finite()).collect();
        Line {
            label: format!("{}: {}", target.text, target.bound),
            samples,
            value: value.into(),
            color,
        }
    });
    let title = "Each figure as a share of what its target allows: left of the rule is met".into();
    draw(&[Panel { title, lines: lines.collect(), limit: Some(1.0) }])
}

fn draw(panels: &[Panel]) -> Outcome<String> {
    let height =
        |panel: &Panel| TITLE_HEIGHT + panel.lines.len() as u32 * LINE_HEIGHT + AXIS_HEIGHT;
    let labels =
        panels.iter().flat_map(|panel| &panel.lines).map(|line| line.label.chars().count());
    // The viewer chooses the font, so this is an estimate.
    let label_width = 32 + labels.max().unwrap_or(0) as u32 * 13 / 2;
    let size = (label_width + PLOT_WIDTH + VALUE_WIDTH, panels.iter().map(height).sum());
    let mut svg = String::new();
    {
        let mut rest = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        // A page may be dark.
        rest.fill(&WHITE)?;
        for panel in panels {
            let area;
            (area, rest) = rest.split_vertically(height(panel));
            draw_panel(&area, panel, label_width)?;
        }
        rest.present()?;
    }
    Ok(svg)
}

struct Axis {
    is_logarithmic: bool,
    from: f64,
    to: f64,
}

impl Axis {
    fn holding(panel: &Panel) -> Self {
        let samples = panel.lines.iter().flat_map(|line| &line.samples).chain(&panel.limit);
        match Spread::of(&samples.copied().collect::<Vec<_>>()) {
            Some(Spread { least, most, .. }) if least > 0.0 && most > least * WIDEST_LINEAR => {
                Self { is_logarithmic: true, from: least / 1.5, to: most * 1.5 }
            }
            spread => {
                let most = spread.map(|it| it.most).filter(|&it| it > 0.0).unwrap_or(1.0);
                Self { is_logarithmic: false, from: 0.0, to: most * 1.05 }
            }
        }
    }

    /// From 0 at the left to 1 at the right.
    fn place(&self, value: f64) -> f64 {
        if self.is_logarithmic {
            (value / self.from).log(self.to / self.from)
        } else {
            value / self.to
        }
    }

    fn ticks(&self) -> Vec<f64> {
        if !self.is_logarithmic {
            return RangedCoordf64::from(self.from..self.to).key_points(8);
        }
        let steps = if self.to / self.from < 3000.0 { &[1.0, 2.0, 5.0][..] } else { &[1.0] };
        let ticks = (-6..12).flat_map(|power| steps.iter().map(move |it| it * 10_f64.powi(power)));
        ticks.filter(|tick| (self.from..self.to).contains(tick)).collect()
    }
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    panel: &Panel,
    label_width: u32,
) -> Outcome {
    let axis = Axis::holding(panel);
    let write = |text: &str, size, color: RGBColor, anchor, at| {
        let style = ("sans-serif", size).into_font().color(&color);
        area.draw_text(text, &style.pos(Pos::new(anchor, VPos::Center)), at)
    };
    let rule = |from, to, color: RGBColor, width| {
        area.draw(&PathElement::new([from, to], color.stroke_width(width)))
    };
    let (left, right) = (label_width as i32, (label_width + PLOT_WIDTH) as i32);
    let (top, step) = (TITLE_HEIGHT as i32, LINE_HEIGHT as i32);
    let bottom = top + step * panel.lines.len() as i32;
    let x = |value: f64| left + (axis.place(value) * f64::from(PLOT_WIDTH)).round() as i32;
    let scale = if axis.is_logarithmic { " (logarithmic)" } else { "" };

    write(&format!("{}{scale}", panel.title), 18, INK, HPos::Left, (12, top / 2))?;
    for tick in axis.ticks() {
        rule((x(tick), top), (x(tick), bottom), GRID, 1)?;
        let short = (tick * 1e6).round() / 1e6;
        let text = if short >= 1000.0 { grouped(short as u64) } else { short.to_string() };
        write(&text, 14, GREY, HPos::Center, (x(tick), bottom + 12))?;
    }
    if let Some(limit) = panel.limit {
        rule((x(limit), top), (x(limit), bottom), INK, 1)?;
    }
    for (y, line) in (top + step / 2..).step_by(step as usize).zip(&panel.lines) {
        write(&line.label, 15, INK, HPos::Right, (left - 12, y))?;
        write(&line.value, 15, line.color, HPos::Left, (right + 12, y))?;
        let Some(Spread { median, most, .. }) = Spread::of(&line.samples) else { continue };
        rule((left, y), (x(most), y), GRID, 1)?;
        for &sample in &line.samples {
            area.draw(&Circle::new((x(sample), y), 4, line.color.mix(0.45).filled()))?;
        }
        rule((x(median), y - 8), (x(median), y + 8), line.color, 3)?;
    }
    Ok(())
}
