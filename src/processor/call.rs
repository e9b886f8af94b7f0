//! What a handler is given, and what it answers.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::record::{Record, Slice};
use crate::text;

/// One record, which keeps its slice alive.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub slice: Arc<Slice>,
    pub index: usize,
}

impl Item {
    pub fn all_of(slice: Arc<Slice>) -> impl Iterator<Item = Self> {
        (0..slice.len()).map(move |index| Self { slice: slice.clone(), index })
    }

    pub fn record(&self) -> Record<'_> {
        self.slice.record(self.index)
    }
}

/// The records of one call to a handler: at least one, from one shard, and in order.
#[derive(Clone)]
pub struct Call {
    pub(super) items: Arc<[Item]>,
    pub(super) attempt: u32,
}

impl Call {
    /// For an event that has no records. No handler gets it.
    pub(crate) fn empty() -> Self {
        Self { items: Arc::default(), attempt: 1 }
    }

    /// The shard that they are from.
    pub fn shard_id(&self) -> &str {
        self.items.first().map_or("", |item| item.record().shard_id())
    }

    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "a call is never empty")]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The records, decoded if that was asked for.
    pub fn records(
        &self,
    ) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone + Send {
        Records(self.items.iter())
    }

    /// The record at `index`.
    pub fn get(&self, index: usize) -> Option<Record<'_>> {
        self.items.get(index).map(Item::record)
    }

    /// Which try this is, from 1. It starts again when the process does.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct("Call");
        call.field("shard_id", &self.shard_id()).field("len", &self.len());
        call.field("attempt", &self.attempt).finish()
    }
}

/// A named type, because a closure here would keep a handler's future from being `Send`.
#[derive(Clone)]
struct Records<'a>(std::slice::Iter<'a, Item>);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        self.0.next().map(Item::record)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<'a> DoubleEndedIterator for Records<'a> {
    fn next_back(&mut self) -> Option<Record<'a>> {
        self.0.next_back().map(Item::record)
    }
}

impl ExactSizeIterator for Records<'_> {}

/// What a call that succeeds has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Handled {
    /// Its records, and all before them, are done with. The cursor moves past them.
    Done,
    /// The handler has taken the records, and the next call may come. They count as done only once
    /// its [`Checkpointer`](super::Checkpointer) says so. This needs a parallelism of 1.
    Pending,
}

/// A handler's failure. Any error becomes one with `?`, and then fails the whole call.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) message: String,
    /// The records that are at fault. Those before them are done.
    blamed: Option<Range<usize>>,
    /// The records never reached the handler, so this was no attempt.
    pub(super) is_unsent: bool,
    pub(super) is_too_large: bool,
    /// The handler may be at work on the call until then.
    not_before: Option<Instant>,
}

impl Failure {
    /// No answer came within `limit`.
    pub fn late(limit: Duration) -> Self {
        Self::new(format_args!("no answer within {}", text::duration(limit)))
    }

    /// The whole call failed. The message's first 1,000 characters are kept.
    pub fn new(message: impl fmt::Display) -> Self {
        let message = text::printable(&message.to_string());
        Self { message, blamed: None, is_unsent: false, is_too_large: false, not_before: None }
    }

    /// The records before `index` are done, and that one failed. It is tried again alone, and
    /// those after it then come again. An index past the call's end fails the whole call.
    pub fn at(index: usize, message: impl fmt::Display) -> Self {
        Self::among(index..index.saturating_add(1), message)
    }

    /// As [`at`](Self::at), when any of these records may be at fault.
    pub fn among(blamed: Range<usize>, message: impl fmt::Display) -> Self {
        Self { blamed: Some(blamed), ..Self::new(message) }
    }

    /// Says that the records never reached their destination. The call is then no attempt, and is
    /// made again without end.
    #[must_use]
    pub fn unsent(self) -> Self {
        Self { is_unsent: true, ..self }
    }

    /// Says that the call was refused for its size. It is split in two, which costs no attempt. One
    /// record that is too large fails like any other.
    #[must_use]
    pub fn too_large(self) -> Self {
        Self { is_too_large: true, ..self }
    }

    /// Says that the call may still be running elsewhere until `time`. The next try waits for that.
    #[must_use]
    pub fn not_before(self, time: Instant) -> Self {
        Self { not_before: Some(time), ..self }
    }

    /// The same failure, with `what` in front of its message.
    pub(crate) fn about(self, what: impl fmt::Display) -> Self {
        Self { message: text::printable(&format!("{what}: {}", self.message)), ..self }
    }

    /// The same failure, with these records at fault.
    pub(super) fn blaming(self, blamed: Range<usize>) -> Self {
        Self { blamed: Some(blamed), ..self }
    }

    /// How long to wait before the next try, where `backoff` is usual.
    pub(super) fn delay(&self, backoff: Duration) -> Duration {
        let left = self.not_before.map(|time| time.saturating_duration_since(Instant::now()));
        backoff.max(left.unwrap_or_default())
    }

    /// The records at fault in a call of `len`.
    pub(crate) fn blamed(&self, len: usize) -> Range<usize> {
        self.blamed.clone().filter(|it| !it.is_empty() && it.end <= len).unwrap_or(0..len)
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::new(causes.map(ToString::to_string).fold(error.to_string(), |all, cause| {
            if all.contains(&cause) { all } else { format!("{all}: {cause}") }
        }))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
