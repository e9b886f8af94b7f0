//! Long buffers that are used again. The allocator gives such memory back to the system, and the
//! page faults of getting it anew cost more than decoding what is put there.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator does well with shorter ones, and longer ones are too rare to keep.
const KEPT: std::ops::RangeInclusive<usize> = 64 << 10..=4 << 20;
/// The most that lies unused, in the whole process.
const SPARE_BYTES: usize = 12 << 20;

/// Oldest first.
static SPARE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

/// A vector that becomes a spare when it is dropped.
#[derive(Debug, Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// An empty one with room for `len` bytes, and at most a quarter more.
    pub fn with_capacity(len: usize) -> Self {
        let mut buffer = Self::used(len);
        buffer.clear();
        buffer
    }

    /// The most memory that one of `len` bytes takes.
    pub(crate) fn most_for(len: usize) -> usize {
        if KEPT.contains(&len) { len + len / 4 } else { len }
    }

    /// One of `len` bytes, which are to be overwritten.
    pub(crate) fn of_len(len: usize) -> Self {
        let mut buffer = Self::used(len);
        buffer.resize(len, 0);
        buffer
    }

    fn used(len: usize) -> Self {
        if !KEPT.contains(&len) {
            return Self(Vec::with_capacity(len));
        }
        let spare = {
            let mut spare = SPARE.lock();
            // The newest is the likeliest to be in the processor's cache.
            let suits = |it: &Vec<u8>| (len..=Self::most_for(len)).contains(&it.capacity());
            let newest = spare.iter().rposition(suits);
            newest.and_then(|index| spare.remove(index))
        };
        // Rounding up lets it serve the next event too, which is about as long.
        Self(
            spare.unwrap_or_else(|| {
                Vec::with_capacity(len.next_multiple_of(1 << (len.ilog2() - 4)))
            }),
        )
    }

    /// Its content, with room for at most half as much again, and the memory that this keeps alive.
    pub(crate) fn freeze(mut self) -> (Bytes, usize) {
        let len = self.len();
        if !KEPT.contains(&len) {
            return (std::mem::take(&mut self.0).into_boxed_slice().into(), len);
        }
        if self.capacity() > len + len / 2 {
            let mut fitted = Self::with_capacity(len);
            fitted.extend_from_slice(&self);
            self = fitted;
        }
        let size = self.capacity();
        (Bytes::from_owner(self), size)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if KEPT.contains(&self.capacity()) {
            // These are freed after the lock is let go.
            let mut surplus = Vec::new();
            let mut spare = SPARE.lock();
            spare.push_back(std::mem::take(&mut self.0));
            while spare.iter().map(Vec::capacity).sum::<usize>() > SPARE_BYTES {
                surplus.extend(spare.pop_front());
            }
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_keeps_its_content_and_says_what_it_takes_while_spares_stay_within_their_limit() {
        for round in 0..200usize {
            let len = round.pow(2) * 131 % (5 << 20);
            let mut buffer = Buffer::with_capacity(len * (1 + round % 2));
            assert!(buffer.is_empty());
            buffer.resize(len, round as u8);
            let (bytes, size) = buffer.freeze();
            Buffer::of_len(len).fill(!(round as u8));
            assert!(bytes == vec![round as u8; len] && (len..=len + len / 2).contains(&size));
            assert!(SPARE.lock().iter().map(Vec::capacity).sum::<usize>() <= SPARE_BYTES);
        }
    }
}
