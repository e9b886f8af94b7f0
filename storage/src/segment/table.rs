//! The table that ends a sealed segment: a list of batches for each shard, a summary that points
//! to those lists, and a footer of fixed length that points to the summary.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FRAME_HEADER_LEN, Group, Kind, Segment, array};
use crate::state::MAX_ENTRIES;
use crate::{Edge, Result, ShardId, Timestamp};

const FOOTER_LEN: u32 = FRAME_HEADER_LEN as u32 + 12;

/// Where one frame of records lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Batch {
    /// The first record's index.
    pub index: u64,
    pub count: u32,
    pub offset: u64,
    pub len: u32,
}

impl Batch {
    /// The most that one takes in a table.
    pub const TABLE_LEN: u64 = 30;

    pub fn end(&self) -> u64 {
        self.index.saturating_add(self.count.into())
    }
}

/// What a sealed segment holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub sealed: Timestamp,
    /// The shards that have records in it.
    pub spans: BTreeMap<ShardId, Span>,
}

/// One shard's part of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    /// The shard's tip when the segment began.
    pub from: Edge,
    /// The shard's tip when it was sealed.
    pub to: Edge,
    /// The earliest arrival time in it.
    pub earliest: Timestamp,
    /// The offset and length of the frame that lists its batches.
    pub batches: (u64, u32),
}

impl Span {
    /// The most that one takes in a table, with its shard id and its list's header.
    pub const TABLE_LEN: u64 = 768;
}

impl Group {
    /// Adds the table. `to` gives a shard's tip at the segment's end.
    pub fn push_table(
        &mut self,
        spans: BTreeMap<ShardId, OpenSpan>,
        to: impl Fn(&ShardId) -> Option<Edge>,
    ) -> Result<()> {
        let mut summary = Summary { sealed: Timestamp::now(), spans: BTreeMap::new() };
        for (id, OpenSpan { from, earliest, batches }) in spans {
            let (to, batches) = (to(&id).unwrap_or_default(), self.push(Kind::Batches, &batches)?);
            summary.spans.insert(id, Span { from, to, earliest, batches });
        }
        let (offset, len) = self.push(Kind::Summary, &summary)?;
        self.push(Kind::Footer, &(offset.to_le_bytes(), len.to_le_bytes())).map(drop)
    }
}

impl Segment {
    pub fn read_summary(&self) -> Result<Summary> {
        let at = self.size()?.saturating_sub(FOOTER_LEN.into());
        let footer = self.read_frame(Kind::Footer, at, FOOTER_LEN)?;
        let offset = u64::from_le_bytes(array(&footer.body, 0));
        let len = u32::from_le_bytes(array(&footer.body, 8));
        if offset.checked_add(len.into()) != Some(at) {
            return Err(footer.malformed(self));
        }
        let frame = self.read_frame(Kind::Summary, offset, len)?;
        let summary: Summary = frame.decode(self)?;
        let possible =
            |span: &Span| span.from.index <= span.to.index && span.to.index < MAX_ENTRIES;
        summary.spans.values().all(possible).then_some(summary).ok_or_else(|| frame.malformed(self))
    }

    pub fn read_batches(&self, span: &Span) -> Result<Vec<Batch>> {
        let (offset, len) = span.batches;
        let frame = self.read_frame(Kind::Batches, offset, len)?;
        let batches: Vec<Batch> = frame.decode(self)?;
        // Readers search the list, and would go round in circles in one that is out of order.
        let ordered = batches.is_sorted_by(|a, b| a.end() <= b.index)
            && batches.first().is_none_or(|first| span.from.index <= first.index)
            && batches.last().is_none_or(|last| last.end() <= span.to.index);
        ordered.then_some(batches).ok_or_else(|| frame.malformed(self))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct OpenSpan {
    pub from: Edge,
    pub earliest: Timestamp,
    pub batches: Vec<Batch>,
}
