//! The least that ingest can cost on fanlog's libraries for TLS and HTTP/2.
//!
//! One thread reads each subscription, checks each frame, decodes the records' data, checksums it, and
//! appends it to a file that it syncs every 100 ms. It signs nothing, parses no JSON, keeps no
//! positions, and handles no failure.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use h2::client::SendRequest;
use hyper::body::Bytes;
use memchr::memmem::Finder;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{bare, common};
use crate::clock;
use crate::outcome::Outcome;
use crate::tally::Tally;

const SYNC_EVERY: Duration = Duration::from_millis(100);

struct Store {
    tally: Tally,
    data_key: Finder<'static>,
    file: File,
    unwritten: Vec<u8>,
    synced_at: Duration,
}

impl Store {
    /// Takes the whole frames at the start of `bytes`, and says how many bytes they have.
    fn take_frames(&mut self, bytes: &[u8]) -> Outcome<usize> {
        let (mut taken, now) = (0, clock::now());
        while let Some(len) = bytes[taken..].first_chunk().map(|len| u32::from_be_bytes(*len))
            && let Some(frame) = bytes[taken..].get(..len as usize)
        {
            let (content, checksum) = frame.split_last_chunk().ok_or("a frame is empty")?;
            if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
                return Err("a frame has a wrong checksum".into());
            }
            self.take_records(content, now)?;
            taken += frame.len();
        }
        if now - self.synced_at >= SYNC_EVERY || self.tally.is_complete() {
            self.file.write_all(&self.unwritten)?;
            self.file.sync_data()?;
            self.unwritten.clear();
            self.synced_at = now;
        }
        Ok(taken)
    }

    fn take_records(&mut self, mut event: &[u8], now: Duration) -> Outcome {
        while let Some(key) = self.data_key.find(event) {
            let value = &event[key + self.data_key.needle().len()..];
            let (text, rest) = value.split_at(memchr::memchr(b'"', value).ok_or("no quote")?);
            let start = self.unwritten.len();
            base64_simd::STANDARD.decode_append(text, &mut self.unwritten).or(Err("no base64"))?;
            let checksum = crc32fast::hash(&self.unwritten[start..]);
            self.tally.note([&self.unwritten[start..]], now)?;
            self.unwritten.extend(checksum.to_le_bytes());
            event = rest;
        }
        Ok(())
    }
}

/// This is to be the only work of a runtime that has one thread.
pub async fn read(tally: Tally, dir: &Path) -> Outcome<Tally> {
    let (consumer, load) = (bare::register_only().await?, tally.load);
    let url = std::env::var("AWS_ENDPOINT_URL")?;
    let store = RefCell::new(Store {
        tally,
        data_key: Finder::new(br#""Data":""#),
        file: File::create(dir)?,
        unwritten: Vec::new(),
        synced_at: clock::now(),
    });
    let (mut subscriptions, mut connection) = (FuturesUnordered::new(), connect(&url).await?);
    for shard in 0..load.shards as usize {
        if shard > 0 && shard % bare::STREAMS_A_CONNECTION == 0 {
            connection = connect(&url).await?;
        }
        let request = json!({
            "ConsumerARN": consumer,
            "ShardId": format!("shardId-{shard:012}"),
            "StartingPosition": {"Type": "TRIM_HORIZON"},
        });
        subscriptions.push(follow(connection.clone(), &url, request.to_string(), &store));
    }
    common::ready(load)?;
    subscriptions.try_next().await?;
    drop(subscriptions);
    Ok(store.into_inner().tally)
}

async fn connect(url: &str) -> Outcome<SendRequest<Bytes>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(std::env::var("SSL_CERT_FILE")?)?)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    let mut tls = tls.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into()];
    let url: hyper::Uri = url.parse()?;
    let (host, port) = url.host().zip(url.port_u16()).ok_or("the endpoint has no port")?;
    let socket = TcpStream::connect((host, port)).await?;
    let socket =
        TlsConnector::from(Arc::new(tls)).connect(host.to_owned().try_into()?, socket).await?;
    let mut http = h2::client::Builder::new();
    http.initial_window_size(1 << 20).initial_connection_window_size(8 << 20);
    let (sender, connection) = http.handshake(socket).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Returns once the tally is complete.
async fn follow(
    sender: SendRequest<Bytes>,
    url: &str,
    body: String,
    store: &RefCell<Store>,
) -> Outcome {
    // The simulator asks only that a signature be there.
    let request = hyper::Request::post(url)
        .header("authorization", "AWS4-HMAC-SHA256 Credential=bench/, SignedHeaders=, Signature=")
        .header("x-amz-target", "Kinesis_20131202.SubscribeToShard")
        .header("content-type", "application/x-amz-json-1.1");
    let (response, mut upload) = sender.ready().await?.send_request(request.body(())?, false)?;
    upload.send_data(body.into(), true)?;
    let (mut events, mut partial) = (response.await?.into_body(), Vec::new());
    while !store.borrow().tally.is_complete() {
        let chunk = events.data().await.ok_or("a subscription has ended")??;
        events.flow_control().release_capacity(chunk.len())?;
        partial.extend_from_slice(&chunk);
        let taken = store.borrow_mut().take_frames(&partial)?;
        partial.drain(..taken);
    }
    Ok(())
}
