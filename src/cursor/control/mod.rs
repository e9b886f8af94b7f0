//! What is stored with a cursor beside its checkpoints: a pause, a limit on its rate, and its owner.

mod file;
mod owner;
mod pace;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use fanlog_storage::CursorName;
pub(crate) use file::ControlFile;
pub(crate) use owner::LeasesId;
pub(crate) use owner::{HandlerId, KclMark};
pub(crate) use pace::{Pace, Throttle};
use serde::{Deserialize, Serialize};

/// As it is stored, in the directory or in the lease table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Control {
    pub paused: bool,
    pub max_records_per_second: Option<NonZeroU32>,
    /// Set if the cursor is a processor's. No client may then take its records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processor: Option<HandlerId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kcl: Option<KclMark>,
}

/// Those of the cursors that have any.
pub(crate) type Controls = BTreeMap<CursorName, Control>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Pause(bool),
    Limit(Option<NonZeroU32>),
    Own(HandlerId),
    Kcl(KclMark),
    Disown,
}

impl Control {
    pub fn with(self, change: Change) -> Self {
        match change {
            Change::Pause(paused) => Self { paused, ..self },
            Change::Limit(max_records_per_second) => Self { max_records_per_second, ..self },
            Change::Own(handler) => Self { processor: Some(handler), ..self },
            Change::Kcl(mark) => Self { kcl: Some(mark), ..self },
            Change::Disown => Self { processor: None, kcl: None, ..self },
        }
    }

    pub fn is_unset(self) -> bool {
        self == Self::default()
    }
}

/// A control as it holds in this process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct InForce {
    pub control: Control,
    /// This worker's part of the limit, which is above 0.
    pub share: f64,
}

impl From<Control> for InForce {
    fn from(control: Control) -> Self {
        Self { control, share: 1.0 }
    }
}

impl Default for InForce {
    fn default() -> Self {
        Control::default().into()
    }
}

impl InForce {
    pub fn per_second(self) -> Option<f64> {
        self.control.max_records_per_second.map(|limit| f64::from(limit.get()) * self.share)
    }
}
