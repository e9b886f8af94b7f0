//! HTTP/2, TLS and the control route, which the SDK hides or does not use.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::*;

const SIGNED: (&str, &str) =
    ("authorization", "AWS4-HMAC-SHA256 Credential=key/x, SignedHeaders=host, Signature=0");
const JSON: (&str, &str) = ("content-type", "application/json");

type Response = http::Response<h2::RecvStream>;

struct Http2(SendRequest<Bytes>);

async fn dial(sim: &Simulator) -> TcpStream {
    TcpStream::connect(sim.endpoint_url().split_once("://").unwrap().1).await.unwrap()
}

impl Http2 {
    async fn over(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: serde_json::Value,
    ) -> Result<Response, h2::Error> {
        let mut request = http::Request::post(format!("http://localhost{path}"));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let mut sender = self.0.clone().ready().await?;
        let (response, mut stream) = sender.send_request(request.body(()).unwrap(), false)?;
        stream.send_data(body.to_string().into(), true)?;
        soon(response).await
    }

    async fn list_streams(&self) -> Result<u16, h2::Error> {
        let headers = [SIGNED, ("x-amz-target", "Kinesis_20131202.ListStreams")];
        Ok(self.post("/", &headers, json!({})).await?.status().as_u16())
    }

    async fn subscribe(&self, rig: &Rig, shard: &str) -> Response {
        let headers = [SIGNED, ("x-amz-target", "Kinesis_20131202.SubscribeToShard")];
        let start = json!({ "Type": "TRIM_HORIZON" });
        let body =
            json!({ "ConsumerARN": rig.consumer, "ShardId": shard, "StartingPosition": start });
        let response = self.post("/", &headers, body).await.unwrap();
        assert_eq!(response.status(), 200);
        response
    }
}

#[tokio::test]
async fn a_sixth_subscription_on_one_connection_waits_for_a_free_stream() {
    let rig = Rig::new(quick(), 6).await;
    let http2 = Http2::over(dial(&rig.sim).await).await;
    let shards = rig.stream.open_shards();
    let mut open = Vec::new();
    for shard in &shards[..5] {
        open.push(http2.subscribe(&rig, shard).await);
    }
    assert_eq!(http2.0.current_max_send_streams(), 5);
    tokio::join!(http2.subscribe(&rig, &shards[5]), async {
        rig.client.list_streams().send().await.unwrap();
        assert_eq!(rig.stream.subscriptions(), shards[..5]);
        open.pop();
    });
}

#[tokio::test]
async fn an_unread_subscription_does_not_buffer_the_backlog() {
    let rig = Rig::new(quick().event_records(1), 1).await;
    for _ in 0..40 {
        rig.stream.put("key", vec![0; 100_000]).unwrap();
    }
    let http2 = Http2::over(dial(&rig.sim).await).await;
    let mut body = http2.subscribe(&rig, SHARD).await.into_body();
    rig.client.list_streams().send().await.unwrap();
    rig.stream.interrupt(SHARD, fanlog::sim::Interruption::End);

    let mut received = 0;
    while let Some(chunk) = soon(body.data()).await {
        let length = chunk.unwrap().len();
        body.flow_control().release_capacity(length).unwrap();
        received += length;
    }
    assert!(received < 1_500_000, "{received} bytes were waiting");
}

#[tokio::test]
async fn tls_carries_http2_with_and_without_alpn() {
    let sim = quick().tls(true).start().await.unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(sim.ca_pem().unwrap().as_bytes()).unwrap()).unwrap();
    for (name, alpn) in [("localhost", Some(&b"h2"[..])), ("127.0.0.1", None)] {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        config.alpn_protocols.extend(alpn.map(<[u8]>::to_vec));
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let name = ServerName::try_from(name).unwrap();
        let socket = connector.connect(name, dial(&sim).await).await.unwrap();
        assert_eq!(socket.get_ref().1.alpn_protocol(), alpn);
        assert_eq!(Http2::over(socket).await.list_streams().await.unwrap(), 200);
    }
}

#[tokio::test]
async fn either_http_version_can_be_ruled_out() {
    let rig = Rig::new(quick().http2(false), 1).await;
    assert!(Http2::over(dial(&rig.sim).await).await.list_streams().await.is_err());

    let rig = Rig::new(quick().subscribe_over_http1(false), 1).await;
    assert_eq!(rig.subscribe(SHARD, oldest()).await.unwrap_err(), "InvalidArgumentException");
    Http2::over(dial(&rig.sim).await).await.subscribe(&rig, SHARD).await;
}

#[tokio::test]
async fn go_away_refuses_new_requests_and_keeps_subscriptions() {
    let rig = Rig::new(quick(), 1).await;
    let http2 = Http2::over(dial(&rig.sim).await).await;
    let _subscription = http2.subscribe(&rig, SHARD).await;
    rig.sim.go_away();
    soon(async { while http2.list_streams().await.is_ok() {} }).await;
    assert_eq!(rig.stream.subscriptions(), [SHARD]);
}

#[tokio::test]
async fn unsigned_requests_are_refused() {
    let sim = quick().start().await.unwrap();
    let target = [("x-amz-target", "Kinesis_20131202.ListStreams")];
    let response = Http2::over(dial(&sim).await).await.post("/", &target, json!({})).await;
    assert_eq!(response.unwrap().status(), 403);
    assert_eq!(sim.calls()[0].error(), Some("MissingAuthenticationTokenException"));
}

#[tokio::test]
async fn only_loopback_is_served() {
    let error = quick().address(Ipv4Addr::UNSPECIFIED.into()).start().await.unwrap_err();
    assert!(error.to_string().contains("loopback"), "{error}");
}

#[tokio::test]
async fn the_control_route_takes_well_formed_json_only() {
    let rig = Rig::new(quick(), 1).await;
    let http2 = Http2::over(dial(&rig.sim).await).await;
    let post = async |path, header, body| http2.post(path, &[header], body).await.unwrap().status();

    let fault = json!({ "error": "ServiceUnavailable", "operation": "ListStreams", "times": 1 });
    assert_eq!(post("/_sim/fault", ("content-type", "text/plain"), fault.clone()).await, 400);
    assert_eq!(post("/_sim/fault", JSON, json!({ "eror": "x" })).await, 400);
    assert_eq!(post("/_sim/fault", JSON, fault).await, 200);
    assert_eq!(http2.list_streams().await.unwrap(), 503);

    let mut events = rig.subscribe(SHARD, oldest()).await.unwrap();
    let interrupt = json!({ "stream": "s", "shard": SHARD, "kind": "exception" });
    assert_eq!(post("/_sim/interrupt", JSON, interrupt).await, 200);
    events.fails_with("InternalFailure").await;
    assert_eq!(post("/_sim/drop-connections", JSON, json!({})).await, 200);
}
