//! A bound on a figure or on a ratio, and whether its median over the rounds is within it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Bound {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
}

impl Bound {
    pub fn admits(self, value: f64) -> bool {
        match self {
            Self::AtMost(limit) => value <= limit,
            Self::Below(limit) => value < limit,
            Self::AtLeast(limit) => value >= limit,
        }
    }

    /// How much of its allowance `value` takes: more than 1 is a miss.
    pub fn share(self, value: f64) -> f64 {
        match self {
            Self::AtMost(limit) | Self::Below(limit) => value / limit,
            Self::AtLeast(limit) => limit / value,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "at most {limit}"),
            Self::Below(limit) => write!(f, "below {limit}"),
            Self::AtLeast(limit) => write!(f, "at least {limit}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    Met,
    Missed,
    /// A peer that it needs is not installed.
    NotRun,
    /// A peer that it needs has failed, or gave no such figure.
    Failed,
    /// It was a smoke run.
    NotJudged,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Target {
    pub(super) text: String,
    pub(super) peer: String,
    pub(super) figure: String,
    /// The weights and peers whose sum divides the figure, if it is a ratio.
    pub(super) over: Vec<(f64, String)>,
    /// The peer whose figure is taken from it, if it is a difference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) less: Option<String>,
    pub(super) bound: Bound,
    /// Round by round.
    pub(super) measured: Vec<f64>,
    pub(super) verdict: Verdict,
}

impl Target {
    /// It cannot be met until it has been given a bound.
    pub fn new(text: impl Into<String>, peer: &str, figure: &str) -> Self {
        Self {
            text: text.into(),
            peer: peer.into(),
            figure: figure.into(),
            over: Vec::new(),
            less: None,
            bound: Bound::Below(0.0),
            measured: Vec::new(),
            verdict: Verdict::NotJudged,
        }
    }

    pub fn over(self, peer: &str) -> Self {
        self.plus(1.0, peer)
    }

    pub fn plus(mut self, weight: f64, peer: &str) -> Self {
        self.over.push((weight, peer.into()));
        self
    }

    pub fn less(self, peer: &str) -> Self {
        Self { less: Some(peer.into()), ..self }
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self { bound: Bound::AtMost(limit), ..self }
    }

    pub fn below(self, limit: f64) -> Self {
        Self { bound: Bound::Below(limit), ..self }
    }

    pub fn at_least(self, limit: f64) -> Self {
        Self { bound: Bound::AtLeast(limit), ..self }
    }
}
