//! One child's checkpoints, judged as KCL judges them.

use fanlog_storage::LogPosition;

use crate::cursor::Reins;
use crate::processor::Call;
use crate::processor::plan::{RecordId, id_of};

/// The names of the Java exceptions that handlers look for.
const OUT_OF_RANGE: &str = "IllegalArgumentException";
const NOT_STORED: &str = "ShutdownException";

pub(super) struct Checkpoints {
    /// `None` while a dead letter is redriven: its checkpoint moves no cursor.
    reins: Option<Reins>,
    last: Option<RecordId>,
    /// The last record that this child was given, and the place after it.
    delivered: Option<(RecordId, LogPosition)>,
    /// Whether the child has been told of the shard's end.
    pub has_ended: bool,
}

impl Checkpoints {
    pub fn new(reins: Option<Reins>) -> Self {
        let mark = reins.as_ref().and_then(|reins| reins.acked().mark);
        Self {
            reins,
            last: mark
                .and_then(|mark| Some((mark.sequence, mark.done.unwrap_or(1).checked_sub(1)?))),
            delivered: None,
            has_ended: false,
        }
    }

    /// Where the child starts, as `initialize` says it.
    pub fn start(&self) -> (String, u32) {
        self.last
            .as_ref()
            .map_or(("TRIM_HORIZON".into(), 0), |(number, sub)| (number.to_string(), *sub))
    }

    pub fn deliver(&mut self, call: &Call) {
        if let Some(item) = call.items.last() {
            self.delivered = id_of(item).map(|id| (id, item.record().log_position()));
        }
    }

    pub fn cover_all(&self) -> bool {
        self.delivered.as_ref().is_none_or(|(id, _)| Some(id) == self.last.as_ref())
    }

    /// Stores a checkpoint durably. No number stands for all that was delivered.
    pub async fn store(
        &mut self,
        number: Option<&str>,
        sub: Option<i64>,
        call: Option<&Call>,
    ) -> Result<(), &'static str> {
        let newest = self.delivered.as_ref().map(|(id, _)| id);
        let id = match number.filter(|&it| !(self.has_ended && it == "SHARD_END")) {
            None => newest.or(self.last.as_ref()).cloned(),
            Some(number) => {
                let sub = u32::try_from(sub.unwrap_or(0)).or(Err(OUT_OF_RANGE))?;
                Some((number.parse().or(Err(OUT_OF_RANGE))?, sub))
            }
        };
        // A library that cannot name an inner record stands for the first, which can be behind.
        let is_stored = |id: &RecordId| {
            self.last.as_ref().is_some_and(|last| id == last || (id.0 == last.0 && id.1 == 0))
        };
        let Some(id) = id.filter(|id| !is_stored(id)) else { return Ok(()) };
        let is_newest = Some(&id) == newest;
        if !is_newest && (Some(&id) < self.last.as_ref() || Some(&id) > newest) {
            tracing::warn!(sequence = %id.0, sub_sequence = id.1, "refused a checkpoint that is out of range");
            return Err(OUT_OF_RANGE);
        }
        if let Some(reins) = &self.reins {
            let is_it = |record: &crate::Record<'_>| {
                record.sub_sequence_number() == id.1 && record.sequence_number() == id.0.as_str()
            };
            let at_hand =
                self.delivered.as_ref().filter(|_| is_newest).map(|(_, place)| place.clone());
            match at_hand.or_else(|| Some(call?.records().find(is_it)?.log_position())) {
                Some(place) => reins.ack_at(place),
                None => reins.ack_number(id.0.clone(), id.1).await.or(Err(NOT_STORED))?,
            }
            reins.flush().await.or(Err(NOT_STORED))?;
        }
        self.last = Some(id);
        Ok(())
    }
}
