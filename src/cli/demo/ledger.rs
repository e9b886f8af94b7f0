//! What one of the demo's readers has had: each record's place is checked, and its latency noted.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::Outcome;

/// A record's payload. Record `number` has key `number % KEYS`.
pub(super) struct Sent {
    pub number: u64,
    /// The time since the demo's start.
    pub at: Duration,
}

impl Sent {
    pub fn encode(&self) -> String {
        format!("{} {}", self.number, self.at.as_micros())
    }

    pub fn decode(data: &[u8]) -> Option<Self> {
        let (number, micros) = str::from_utf8(data).ok()?.split_once(' ')?;
        Some(Self { number: number.parse().ok()?, at: Duration::from_micros(micros.parse().ok()?) })
    }
}

pub(super) struct Ledger {
    name: &'static str,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    /// The record that each key is to have next.
    next: Vec<u64>,
    /// One that is not to come.
    absent: Option<u64>,
    first_fault: Option<String>,
    /// Latencies in microseconds: all, and those since the last look.
    latencies: [Histogram<u64>; 2],
}

impl Ledger {
    pub fn new(name: &'static str, started: Instant) -> Outcome<Self> {
        let histogram = Histogram::new_with_max(60_000_000, 3)?;
        let (next, latencies) = ((0..KEYS).collect(), [histogram.clone(), histogram]);
        Ok(Self {
            name,
            started,
            state: State { next, absent: None, first_fault: None, latencies }.into(),
        })
    }

    /// Expects every record from the first on, except for `absent`.
    pub fn restart(&self, absent: Option<u64>) {
        let state = &mut *self.state.lock();
        (state.next, state.absent) = ((0..KEYS).collect(), absent);
        state.latencies.iter_mut().for_each(Histogram::reset);
    }

    pub fn note(&self, data: &[u8]) {
        let State { next, absent, first_fault, latencies } = &mut *self.state.lock();
        let Some(Sent { number, at }) = Sent::decode(data) else {
            *first_fault = Some("got data that was not put".into());
            return;
        };
        let next = &mut next[(number % KEYS) as usize];
        let expected = if Some(*next) == *absent { *next + KEYS } else { *next };
        if number != expected {
            first_fault.get_or_insert(format!("got record {number}, not {expected}"));
        }
        *next = number + KEYS;
        let latency = self.started.elapsed().saturating_sub(at).as_micros() as u64;
        latencies.iter_mut().for_each(|it| it.saturating_record(latency));
    }

    /// How many records it has had. Fails if any was not its key's next.
    pub fn received(&self) -> Outcome<u64> {
        let state = self.state.lock();
        match &state.first_fault {
            Some(fault) => Err(format!("{} {fault}", self.name).into()),
            None => Ok(state.latencies[0].len()),
        }
    }

    /// The median and the 99th percentile.
    pub fn latency(&self) -> (String, String) {
        let all = &self.state.lock().latencies[0];
        (quantile(all, 0.5), quantile(all, 0.99))
    }

    pub fn take_recent_median(&self) -> String {
        let recent = &mut self.state.lock().latencies[1];
        let median = quantile(recent, 0.5);
        recent.reset();
        median
    }
}

fn quantile(micros: &Histogram<u64>, quantile: f64) -> String {
    match micros.is_empty() {
        true => "-".into(),
        false => format!("{:.1} ms", micros.value_at_quantile(quantile) as f64 / 1000.0),
    }
}

pub(super) const KEYS: u64 = 100;
