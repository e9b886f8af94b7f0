//! Where `consume` gets its batches.
//!
//! On the socket it holds the cursor. At a URL it pulls with leases, and tries again after a
//! failure, since each request can reach another worker and any of them can go.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde::Serialize;

use super::args::Args;
use crate::backoff::Backoff;
use crate::cli::lines::sift;
use crate::cli::output;
use crate::outcome::CommandError::{Lost, NotInFlight};
use crate::outcome::Outcome;
use crate::server::wire::{
    ATTEMPT_HEADER, Ack, BATCH_HEADER, Extend, Fetch, MISSING_HEADER, Options,
};
use crate::tools::client::Client;

const LEASE: Duration = Duration::from_secs(30);
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
/// How often an acknowledgement is sent before its batch is left to come again.
const SETTLE_TRIES: u32 = 5;

/// A batch as lines, in the pieces in which they came.
pub(super) struct Page {
    pub batch: String,
    pub attempt: String,
    pub lines: Vec<Bytes>,
}

pub(super) enum Fetched {
    Page(Page),
    Nothing,
    EndOfLog,
}

pub(super) struct Source<'a> {
    client: &'a mut Client,
    pub args: &'a Args,
    /// The cursor's path in the API.
    cursor: String,
    /// Fetches that have failed in a row.
    failures: u32,
    /// Why some shards' records do not come, as the user was last told.
    missing: Option<String>,
}

impl<'a> Source<'a> {
    pub async fn open(client: &'a mut Client, args: &'a Args) -> Outcome<Self> {
        let cursor = format!("cursors/{}", args.cursor);
        if !client.is_remote() {
            client.send(Method::POST, &format!("{cursor}/hold"), Some(&options(args))).await?;
        }
        Ok(Self { client, args, cursor, failures: 0, missing: None })
    }

    pub fn has_leases(&self) -> bool {
        self.client.is_remote()
    }

    pub async fn fetch(
        &mut self,
        max_records: Option<usize>,
        wait_ms: Option<u64>,
    ) -> Outcome<Fetched> {
        let error = match self.try_fetch(max_records, wait_ms).await {
            Err(error) if error.may_pass() => error,
            Err(Lost) if self.has_leases() => "the connection broke".into(),
            fetched => {
                self.failures = 0;
                return fetched;
            }
        };
        self.failures += 1;
        if self.failures.is_power_of_two() {
            output::warn(format_args!("{error}; trying again"));
        }
        tokio::time::sleep(BACKOFF.jittered(self.failures)).await;
        Ok(Fetched::Nothing)
    }

    async fn try_fetch(
        &mut self,
        max_records: Option<usize>,
        wait_ms: Option<u64>,
    ) -> Outcome<Fetched> {
        let Args { base64, batch_window, decoding, .. } = self.args;
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let request = Fetch {
            max_records,
            wait_ms,
            batch_window_ms: batch_window.map(|span| millis(span.0)),
            lease_ms: self.has_leases().then(|| millis(LEASE)),
            base64: *base64,
            decode: decoding.decode.map(|choice| choice.0),
            on_exhausted: decoding.on_exhausted.map(|choice| choice.0),
            filters: decoding.filters.clone(),
            options: self.has_leases().then(|| options(self.args)),
            ..Fetch::default()
        };
        let path = format!("{}/fetch", self.cursor);
        let response = self.client.send(Method::POST, &path, Some(&request)).await?;
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        if let Some(why) =
            header(MISSING_HEADER.as_str()).filter(|it| Some(it) != self.missing.as_ref())
        {
            output::warn(format_args!(
                "only part of the stream comes here; {}",
                self.missing.insert(why)
            ));
        }
        match response.status() {
            StatusCode::NO_CONTENT => return Ok(Fetched::Nothing),
            StatusCode::GONE => return Ok(Fetched::EndOfLog),
            _ => {}
        }
        let (batch, attempt) = header(BATCH_HEADER).zip(header(ATTEMPT_HEADER)).ok_or(Lost)?;
        let pieces = response.into_body().into_data_stream().try_collect();
        let mut lines: Vec<Bytes> = pieces.await.or(Err(Lost))?;
        // Only records that are skipped put other lines among them.
        if request.on_exhausted.is_some() {
            let mut records = Vec::new();
            sift(&lines.concat(), &mut records)?;
            lines = vec![records.into()];
        }
        Ok(Fetched::Page(Page { batch, attempt, lines }))
    }

    /// Keeps a batch's lease, if it has one.
    pub async fn keep(&mut self, batch: &str) -> Infallible {
        while self.has_leases() {
            tokio::time::sleep(LEASE / 4).await;
            // If the lease ends, the acknowledgement says so.
            let path = format!("batches/{batch}/extend");
            let _ = self.client.send(Method::POST, &path, Some(&Extend::default())).await;
        }
        std::future::pending().await
    }

    /// With `is_last`, no flush may follow, so this waits for the disk.
    pub async fn ack(&mut self, batch: &str, is_last: bool) -> Outcome {
        self.settle(batch, "ack", &Ack { durable: is_last && self.has_leases(), ..Ack::default() })
            .await
    }

    /// A batch that has become void, or whose worker cannot be reached, only gets a warning.
    pub async fn settle(&mut self, batch: &str, how: &str, body: &impl Serialize) -> Outcome {
        let path = format!("batches/{batch}/{how}");
        for tries in 1.. {
            match self.client.send(Method::POST, &path, Some(body)).await {
                Err(error) if error.may_pass() && tries < SETTLE_TRIES => {
                    tokio::time::sleep(BACKOFF.jittered(tries)).await;
                    continue;
                }
                Err(why) if why.may_pass() => {
                    output::warn(format_args!("a batch may come again: {why}"))
                }
                Err(NotInFlight(void)) => output::warn(void),
                settled => drop(settled?),
            }
            break;
        }
        Ok(())
    }

    /// At a URL, the worker that answers may not have the cursor open.
    pub async fn flush(&mut self) -> Outcome {
        if self.has_leases() {
            return Ok(());
        }
        self.client.call(Method::POST, &format!("{}/flush", self.cursor)).await
    }
}

fn options(args: &Args) -> Options {
    Options {
        aggregates: args.aggregates.0,
        on_gap: args.on_gap.0,
        when_full: args.when_full.map(|choice| choice.0),
        unsynced: args.unsynced,
    }
}
