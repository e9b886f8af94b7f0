//! Reading a shard with GetRecords, within its limits.

use std::sync::Arc;
use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use fanlog_storage::{SequenceNumber, ShardId, Timestamp};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::pace::{Pace, Priority};
use super::tap::Tap;
use super::{Api, Event, Start};
use crate::aws::{CallError, Cause};
use crate::budget::Pool;

const OPERATION: &str = "GetRecords";
/// The number of records asked for aims at replies of this size.
const AIMED_BYTES: usize = 2 << 20;
/// 10 MiB of records and 10,000 keys are well under this as JSON.
const MAX_REPLY: usize = 32 << 20;
const USUAL_LONGEST_REPLY: usize = 16 << 20;
/// Retention is at least a day.
const ALMOST_A_DAY: Duration = Duration::from_secs(23 * 3600);
const PAGES_TO_MOVE: usize = 10;
const MIN_MOVE: Duration = Duration::from_secs(1);

/// One reader's way through a shard.
#[derive(Debug)]
pub(crate) struct Poller {
    api: Arc<Api>,
    shard: ShardId,
    pace: Arc<Pace>,
    priority: Priority,
    memory: Pool,
    iterator: Option<String>,
    /// The length of reply to aim at, and the average length of the last reply's records.
    aim: usize,
    average: Option<usize>,
    /// How many records to ask for while their length is unknown.
    first_limit: usize,
    was_full: bool,
    /// Whether the iterator was made from a number, and has yet to show that it moves.
    may_be_dead: bool,
}

impl Poller {
    pub fn new(api: Arc<Api>, shard: ShardId, memory: Pool) -> Self {
        let (pace, iterator, average) = (api.paces.of(&shard), None, None);
        Self {
            api,
            shard,
            pace,
            priority: Priority::Ingest,
            memory,
            iterator,
            aim: AIMED_BYTES,
            average,
            first_limit: 1000,
            was_full: false,
            may_be_dead: false,
        }
    }

    /// Has it give way to ingest.
    pub fn for_a_reader(self) -> Self {
        Self { priority: Priority::Reader, ..self }
    }

    /// Keeps replies to about `bytes`, for a reader that has little room. Until it knows how long
    /// the records are, it asks only for the one at its start and the next.
    pub fn aim_at(&mut self, bytes: usize) {
        (self.aim, self.first_limit) = (bytes, 2);
    }

    fn limit(&self) -> i32 {
        let limit = self.average.map_or(self.first_limit, |average| self.aim / average.max(1));
        limit.clamp(1, 10_000) as i32
    }

    /// Whether [`Self::next`] can go on without a [`Self::seek`].
    pub fn has_iterator(&self) -> bool {
        self.iterator.is_some()
    }

    pub fn forget_iterator(&mut self) {
        self.iterator = None;
    }

    /// Waits until the shard would take a call.
    pub async fn ready(&self) {
        drop(self.pace.free(self.priority).await);
    }

    pub async fn seek(&mut self, start: &Start) -> Result<(), CallError> {
        const OPERATION: &str = "GetShardIterator";
        (self.iterator, self.may_be_dead) = (None, matches!(start, Start::At(_)));
        match self.priority {
            Priority::Reader => self.pace.seeks.wait().await,
            // A poll always follows, which keeps ingest within this call's own limit too.
            Priority::Ingest => self.ready().await,
        }
        let (stream, (kind, number, time)) = (&self.api.stream, start.parts());
        let output = self.api.call(OPERATION, |client| {
            let request = client.get_shard_iterator().shard_id(self.shard.as_str());
            let request = request.set_stream_name(stream.name()).set_stream_arn(stream.arn());
            let request = request.shard_iterator_type(kind).set_timestamp(time);
            request.set_starting_sequence_number(number).send()
        });
        let missing = || CallError::transient(OPERATION, "the reply has no iterator");
        self.iterator = Some(output.await?.shard_iterator.ok_or_else(missing)?);
        Ok(())
    }

    /// The next page. After a failure that does not lose the place, the same page is asked for.
    pub async fn next(&mut self) -> Result<Event, CallError> {
        // An iterator at a number that expired long ago can give only empty pages, each a whole
        // retention behind. A living one comes closer to the tip.
        let mut first = None;
        for _ in 0..PAGES_TO_MOVE {
            let page = self.turn_page().await?;
            let is_blank = self.may_be_dead && page.records.is_empty() && page.goes_on();
            let behind = page.behind.filter(|&behind| is_blank && behind >= ALMOST_A_DAY);
            if behind.is_none_or(|behind| behind + MIN_MOVE < *first.get_or_insert(behind)) {
                self.may_be_dead = false;
                return Ok(page);
            }
        }
        self.iterator = None;
        let why = "a position gives only empty pages, as one that has expired can";
        Err(CallError::new(OPERATION, Cause::Invalid, why))
    }

    /// Whether the last page had as many records as were asked for.
    pub fn was_full(&self) -> bool {
        self.was_full
    }

    async fn turn_page(&mut self) -> Result<Event, CallError> {
        let result = self.fetch().await;
        match &result {
            Ok(page) => {
                self.iterator.clone_from(&page.next_iterator);
                self.was_full = page.records.len() >= self.limit() as usize;
                let bytes = page.records.bytes().len();
                self.average = bytes.checked_div(page.records.len()).or(self.average);
            }
            Err(failure) => {
                use Cause::{ExpiredIterator, Invalid, NotFound};
                if matches!(failure.cause, ExpiredIterator | Invalid | NotFound) {
                    self.iterator = None;
                }
            }
        }
        result
    }

    /// The number and arrival time of the first record from `start` on, if there is one yet.
    pub async fn first_from(
        self,
        start: &Start,
    ) -> Result<Option<(SequenceNumber, Timestamp)>, CallError> {
        self.first_older_than(Duration::ZERO, start).await
    }

    /// As [`Self::first_from`], but it gives up once its empty pages are only `age` behind the tip.
    pub async fn first_older_than(
        mut self,
        age: Duration,
        start: &Start,
    ) -> Result<Option<(SequenceNumber, Timestamp)>, CallError> {
        self.aim_at(0);
        self.seek(start).await?;
        loop {
            let page = self.next().await?;
            match page.records.iter().next() {
                Some(first) => return Ok(Some((first.sequence(), first.arrival()))),
                None if page.goes_on() && page.behind > Some(age) => {}
                None => return Ok(None),
            }
        }
    }

    async fn fetch(&self) -> Result<Event, CallError> {
        let tap = Tap::new(Some(r#"{"Records":[]}"#));
        self.pace.turn(self.priority).await;
        let output = self.api.call(OPERATION, |client| {
            let request = client.get_records().set_shard_iterator(self.iterator.clone());
            let request = request.set_stream_arn(self.api.stream.arn()).limit(self.limit());
            request.customize().interceptor(tap.clone()).send()
        });
        let (output, answered) = (output.await, Instant::now());
        self.pace.count_call(answered);
        output?;
        let mut body = tap.take().body.unwrap_or_else(SdkBody::empty);
        let too_long = || CallError::transient(OPERATION, "the reply is longer than 32 MiB");
        let len = Body::size_hint(&body).exact().map(|len| len.try_into().unwrap_or(usize::MAX));
        if len > Some(MAX_REPLY) {
            return Err(too_long());
        }

        let needed = Event::memory_for(len.unwrap_or(USUAL_LONGEST_REPLY));
        let reservation = self.memory.reserve(needed).await;
        let mut json = Vec::with_capacity(len.unwrap_or(0));
        let silence = self.api.timing.silence_timeout;
        let silent = |_| CallError::transient(OPERATION, format_args!("silent for {silence:?}"));
        while let Some(frame) = timeout(silence, body.frame()).await.map_err(silent)? {
            let frame = frame.map_err(|error| CallError::from_chain(OPERATION, &*error))?;
            json.extend_from_slice(&frame.into_data().unwrap_or_default());
            if json.len() > MAX_REPLY {
                return Err(too_long());
            }
        }
        let mut page =
            Event::decode(&json).map_err(|what| CallError::transient(OPERATION, what))?;
        self.pace.count_bytes(page.records.bytes().len(), answered);
        page.hold(reservation);
        Ok(page)
    }
}
