//! The lines that wait for stderr, so that nothing else has to.
//!
//! A source may queue no more than is still free. One that floods therefore takes at most half of
//! the queue, two take a third each, and there is always room for a quiet one.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The span that a line is logged in, such as one child's, and its level.
pub(super) type Source = (Option<tracing::Id>, tracing::Level);

#[derive(Debug)]
pub(super) struct Queue {
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    lines: VecDeque<(Source, String)>,
    /// The bytes that are queued or being written, in all and by source.
    len: usize,
    lens: HashMap<Source, usize>,
    dropped: u64,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Says whether the line fits.
    pub fn push(&self, source: Source, line: String) -> bool {
        let state = &mut *self.state.lock();
        let own = state.lens.get(&source).copied().unwrap_or(0);
        let fits = own + line.len() <= self.capacity - state.len;
        if fits {
            state.len += line.len();
            state.lens.insert(source.clone(), own + line.len());
            state.lines.push_back((source, line));
            self.changed.notify_all();
        } else {
            state.dropped += 1;
        }
        fits
    }

    /// Waits for lines and has them written. Gives how many were dropped since the last call.
    pub fn write_next(&self, write: impl FnOnce(&str)) -> u64 {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty());
        let (sources, lines): (Vec<_>, Vec<_>) =
            std::mem::take(&mut state.lines).into_iter().unzip();
        drop(state);
        write(&lines.concat());

        let state = &mut *self.state.lock();
        for (source, line) in sources.into_iter().zip(lines) {
            state.len -= line.len();
            state.lens.entry(source).and_modify(|len| *len -= line.len());
        }
        state.lens.retain(|_, len| *len > 0);
        self.changed.notify_all();
        std::mem::take(&mut state.dropped)
    }

    /// Waits until all is written, for no longer than `limit`.
    pub fn drain(&self, limit: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| state.len > 0, limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_that_flood_leave_room_for_one_that_does_not_and_their_losses_are_counted() {
        let (queue, line) = (Queue::new(1000), |text: &str| format!("{text:9}\n"));
        let source = |id| (Some(tracing::Id::from_u64(id)), tracing::Level::INFO);
        let flood = |id| (0..200).filter(|_| queue.push(source(id), line("flood"))).count();
        assert_eq!([1, 2, 3].map(flood), [50, 25, 13]);
        assert!(queue.push(source(4), line("quiet")));

        let mut written = String::new();
        assert_eq!(queue.write_next(|lines| written += lines), 600 - 88);
        assert_eq!(written, line("flood").repeat(88) + &line("quiet"));
        assert_eq!(flood(1), 50);
    }
}
