//! The results, as Markdown and as JSON.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::peers::Figures;

/// One scenario's samples. The first row is the baseline.
#[derive(Debug, Serialize)]
pub struct Table {
    title: String,
    /// The figures that are also given as ratios to the baseline, and those that are not.
    #[serde(skip)]
    compared: Vec<&'static str>,
    #[serde(skip)]
    others: Vec<&'static str>,
    /// Each peer's figures, round by round.
    pub rows: Vec<(&'static str, Vec<Figures>)>,
}

impl Table {
    pub fn new(title: String, compared: &[&'static str], others: &[&'static str]) -> Self {
        Self { title, compared: compared.into(), others: others.into(), rows: Vec::new() }
    }
}

/// The median, and with `spread` the least and the most.
fn summary(samples: impl Iterator<Item = Option<f64>>, spread: bool) -> String {
    let mut samples: Vec<_> = samples.flatten().collect();
    samples.sort_by(f64::total_cmp);
    let (Some(least), Some(most)) = (samples.first(), samples.last()) else { return "-".into() };
    let median = samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2]);
    let places = if median < 10.0 { 2 } else { usize::from(median < 100.0) };
    match spread {
        true => format!("{median:.places$} ({least:.places$}–{most:.places$})"),
        false => format!("{median:.places$}"),
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut header = vec![""];
        header.extend(self.compared.iter().flat_map(|&name| [name, "Ratio"]));
        header.extend(&self.others);
        writeln!(
            f,
            "### {}\n\n| {} |\n|{}",
            self.title,
            header.join(" | "),
            "---|".repeat(header.len())
        )?;
        for (i, (peer, rounds)) in self.rows.iter().enumerate() {
            let values = |name| rounds.iter().map(move |figures| figures.get(name).copied());
            let mut cells = vec![peer.to_string()];
            for &name in &self.compared {
                let baseline = self.rows[0].1.iter().map(|figures| figures.get(name));
                let ratios = values(name).zip(baseline).map(|(value, base)| Some(value? / base?));
                cells.extend([
                    summary(values(name), true),
                    if i == 0 { "1".into() } else { summary(ratios, true) },
                ]);
            }
            cells.extend(
                self.others.iter().map(|&name| summary(values(name), self.compared.is_empty())),
            );
            writeln!(f, "| {} |", cells.join(" | "))?;
        }
        Ok(())
    }
}

#[derive(Debug, Serialize)]
pub struct Machine {
    cpu: String,
    cores: usize,
    kernel: String,
    file_system: String,
}

impl Machine {
    pub fn describe(dir: &Path) -> Self {
        let read = |path| std::fs::read_to_string(path).unwrap_or_default();
        let (cpus, mounts) = (read("/proc/cpuinfo"), read("/proc/mounts"));
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let dir = dir.canonicalize().unwrap_or_default();
        let mounts = mounts.lines().map(|line| line.split(' ').skip(1).take(2).collect::<Vec<_>>());
        let holding = mounts.filter(|mount| mount.len() == 2 && dir.starts_with(mount[0]));
        Self {
            cpu: cpu.unwrap_or("an unknown CPU").into(),
            cores: std::thread::available_parallelism().map_or(0, usize::from),
            kernel: read("/proc/sys/kernel/osrelease")
                .split(['-', '\n'])
                .next()
                .unwrap_or("")
                .into(),
            file_system: holding
                .max_by_key(|mount| mount[0].len())
                .map_or("unknown", |it| it[1])
                .into(),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, kernel, file_system } = self;
        writeln!(f, "{cores} cores of {cpu}, Linux {kernel}, {file_system} with fdatasync.")?;
        write!(f, "Medians over the rounds, with the least and the most. Kinesis is simulated.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_compares_turns_of_the_same_round() {
        let rounds = |values: [f64; 3]| values.map(|value| [("x".into(), value)].into()).into();
        let mut table = Table::new("t".into(), &["x"], &[]);
        table.rows = vec![("base", rounds([1.0, 4.0, 2.0])), ("peer", rounds([3.0, 2.0, 4.0]))];
        assert!(table.to_string().ends_with("| peer | 3.00 (2.00–4.00) | 2.00 (0.50–3.00) |\n"));
    }
}
