//! The memory of the JSON that the API makes of records, which decoding can make a thousand times
//! their size.
//!
//! A reply waits for room before it is made. While its client is slow it counts against the slow
//! clients' budget. If that has no room it is freed, and made again when the client wants more.

use std::sync::Arc;

use axum::body::Body;

use super::outlet::{Gone, Outlet, PIECE, keep_for_slow};
use crate::Result;
use crate::budget::{MemoryBudget, MemoryGuard, ReaderMemory, Use};
use crate::error::blocking;

#[derive(Clone, Debug)]
pub(super) struct Replies {
    quick: Arc<MemoryBudget>,
    slow: Arc<MemoryBudget>,
}

/// Makes a reply, and something that is known once it is made. It gives the same bytes each time.
type Recipe<T> = Arc<dyn Fn() -> (Vec<u8>, T) + Send + Sync>;

pub(super) struct Made<T> {
    recipe: Recipe<T>,
    /// Whether making it can take long and much memory.
    is_heavy: bool,
    bytes: Option<(Vec<u8>, MemoryGuard)>,
    len: usize,
    slow: Arc<MemoryBudget>,
}

impl Replies {
    pub fn new(memory: &Arc<ReaderMemory>) -> Self {
        Self { quick: memory.budget(false), slow: memory.budget(false) }
    }

    /// Replies that are heavy to make are made one at a time, and away from the async threads.
    pub async fn make<T: Send + 'static>(
        &self,
        is_heavy: bool,
        recipe: impl Fn() -> (Vec<u8>, T) + Send + Sync + 'static,
    ) -> Result<(Made<T>, T)> {
        let (recipe, slow) = (Arc::new(recipe), self.slow.clone());
        let mut made = Made { recipe, is_heavy, bytes: None, len: 0, slow };
        let known = made.make(&self.quick).await?;
        Ok((made, known))
    }
}

impl<T: Send + 'static> Made<T> {
    async fn make(&mut self, budget: &Arc<MemoryBudget>) -> Result<T> {
        let recipe = self.recipe.clone();
        // The size of any other is bounded by that of its records, which have waited for room.
        let _turn = if self.is_heavy { Some(budget.turn(Use::InFlight).await) } else { None };
        let (bytes, known) = match self.is_heavy {
            true => blocking(move || Ok(recipe())).await?,
            false => recipe(),
        };
        let charge = budget.charge(Use::InFlight, bytes.capacity());
        (self.len, self.bytes) = (bytes.len(), Some((bytes, charge)));
        Ok(known)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// One that is not heavy goes to its connection at once, and is then the caller's to count.
    pub fn into_body(mut self) -> Body {
        match self.bytes.take_if(|(bytes, _)| !self.is_heavy || bytes.len() <= PIECE) {
            Some((bytes, _)) => bytes.into(),
            None => Body::new(Outlet::body(async |mut outlet| self.send(&mut outlet).await)),
        }
    }

    pub async fn send(mut self, outlet: &mut Outlet) -> Result<(), Gone> {
        outlet.restart_patience();
        for start in (0..self.len).step_by(PIECE) {
            let review = |idle| {
                let bytes = self.bytes.take().map(|(bytes, _)| bytes);
                self.bytes = bytes.and_then(|bytes| {
                    keep_for_slow(&self.slow, bytes.capacity(), idle).map(|charge| (bytes, charge))
                });
                self.bytes.is_some()
            };
            let turn = outlet.turn(review).await;
            if self.bytes.is_none() {
                if let Err(error) = self.make(&self.slow.clone()).await {
                    turn.abort(error);
                    return Err(Gone);
                }
                outlet.restart_patience();
            }
            let piece =
                self.bytes.iter().flat_map(|(bytes, _)| bytes[start..].chunks(PIECE)).next();
            turn.send(piece.unwrap_or_default().into());
        }
        Ok(())
    }
}
