//! How a command reaches the log: at a URL, through a running process's socket, or else by opening
//! the directory and serving the same API to itself.

use std::path::Path;
use std::time::{Duration, Instant};

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use fanlog_storage::CursorName;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};

use super::instance::{Address, Instance, connect_to_stream};
use super::remote::Remote;
use crate::cursor::control::KclMark;
use crate::outcome::CommandError::{Lost, NotInFlight, Unavailable};
use crate::outcome::Outcome;
use crate::server::wire::{NOT_OUT, Problem};
use crate::server::{self, lines, socket};
use crate::{Consumer, ErrorKind, Status, text};

/// A `run` that is starting or stopping has the lock and no socket.
const LOCK_WAIT: Duration = Duration::from_secs(5);

pub(crate) const FLEET_STATUS: &str = "status?fleet=true";

/// What a command does with a stopped directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It takes no lock and writes nothing, so `run` can start meanwhile.
    Look,
    Change,
}

impl Purpose {
    pub async fn open(self, dir: &Path) -> crate::Result<Consumer> {
        match self {
            Self::Look => Consumer::inspect(dir).await,
            Self::Change => Consumer::open_offline(dir).await,
        }
    }
}

#[derive(Debug)]
enum Way {
    Connection(SendRequest<SdkBody>),
    Url(Remote),
}

#[derive(Debug)]
pub(crate) struct Client {
    way: Way,
    /// What its paths start with.
    prefix: String,
    offline: Option<Consumer>,
}

impl Client {
    /// Runs `work` with a client, and closes the log afterwards if it was opened for that.
    pub async fn with<T>(
        instance: &Instance,
        purpose: Purpose,
        work: impl AsyncFnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        let client = match &instance.address {
            Address::Dir(dir) => Self::connect(dir, purpose).await?,
            Address::Shared(dir) => Self::over(socket::connect(dir).await.or(Err(Lost))?).await?,
            Address::Url(remote) => Self::by(Way::Url(remote.clone())),
        };
        let mut client = Self { prefix: instance.prefix(), ..client };
        let result = work(&mut client).await;
        drop(client.way);
        if let Some(consumer) = client.offline {
            consumer.shutdown().await?;
        }
        result
    }

    async fn connect(dir: &Path, purpose: Purpose) -> Outcome<Self> {
        let started = Instant::now();
        loop {
            match connect_to_stream(dir).await {
                Ok(connection) => return Self::over(connection).await,
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    let remedy = "run this as the user who runs fanlog";
                    return Err(format!("cannot use {dir:?}: {error}; {remedy}").into());
                }
                Err(_) => {}
            }
            match purpose.open(dir).await {
                Ok(consumer) => {
                    let client = Self::of(&consumer).await?;
                    return Ok(Self { offline: Some(consumer), ..client });
                }
                Err(error) if error.kind() == ErrorKind::InUse && started.elapsed() < LOCK_WAIT => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// A client of a consumer in this process.
    pub async fn of(consumer: &Consumer) -> Outcome<Self> {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        tokio::spawn(server::serve(consumer.clone(), theirs));
        Self::over(ours).await
    }

    async fn over(
        connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Outcome<Self> {
        let (sender, driver) = handshake(TokioIo::new(connection)).await.or(Err(Lost))?;
        tokio::spawn(driver);
        Ok(Self::by(Way::Connection(sender)))
    }

    fn by(way: Way) -> Self {
        Self { way, prefix: "/v1/".into(), offline: None }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.way, Way::Url(_))
    }

    /// Sends a request. A refusal that carries a message becomes that error.
    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Outcome<Response<SdkBody>> {
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.prefix));
        let request = request.header(header::ACCEPT, lines::CONTENT_TYPE);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let response = match &mut self.way {
            Way::Url(remote) => remote.send(request.body(body.into())?).await?,
            Way::Connection(sender) => {
                let request = request.header(header::HOST, "localhost").body(body.into())?;
                sender.ready().await.or(Err(Lost))?;
                sender.send_request(request).await.or(Err(Lost))?.map(SdkBody::from_body_1_x)
            }
        };
        let status = response.status();
        if status.is_success() || status == StatusCode::GONE {
            return Ok(response);
        }
        let is_passing = matches!(status.as_u16(), 408 | 429 | 502..=504);
        Err(match serde_json::from_slice::<Problem>(&body_of(response).await?) {
            Ok(problem) if problem.kind == NOT_OUT => NotInFlight(problem.message),
            // On the socket, a fanlog that is shutting down is gone for good.
            Ok(problem) if is_passing && (self.is_remote() || problem.kind == "unavailable") => {
                Unavailable(text::printable(&problem.message))
            }
            Ok(_) if status == StatusCode::UNAUTHORIZED => {
                "the token is missing or wrong; give --token-file or FANLOG_TOKEN".into()
            }
            Ok(problem) if self.is_remote() => text::printable(&problem.message).into(),
            Ok(problem) => problem.message.into(),
            Err(_) if let Way::Url(remote) = &self.way => {
                let message =
                    format!("{remote} answered {status}, and not as fanlog's --listen does");
                if is_passing { Unavailable(message) } else { message.into() }
            }
            Err(_) => format!("`fanlog run` answered {status}; is it the same release?").into(),
        })
    }

    /// Sends a request that has no body and whose reply has none.
    pub async fn call(&mut self, method: Method, path: &str) -> Outcome {
        self.send(method, path, None::<&()>).await.map(drop)
    }

    pub async fn post<T: DeserializeOwned>(
        &mut self,
        path: &str,
        body: &impl Serialize,
    ) -> Outcome<T> {
        let response = self.send(Method::POST, path, Some(body)).await?;
        Ok(serde_json::from_slice(&body_of(response).await?)?)
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Outcome<T> {
        let response = self.send(Method::GET, path, None::<&()>).await?;
        Ok(serde_json::from_slice(&body_of(response).await?)?)
    }
}

async fn body_of(response: Response<SdkBody>) -> Outcome<Bytes> {
    Ok(response.into_body().collect().await.or(Err(Lost))?.to_bytes())
}

/// At a URL, which can lead to any worker, it is that of the whole fleet.
pub(crate) async fn status(instance: &Instance) -> Outcome<Status> {
    match instance.address {
        Address::Dir(_) | Address::Shared(_) => {
            Client::with(instance, Purpose::Look, async |it| it.get("status").await).await
        }
        Address::Url(_) => fleet_status(instance).await,
    }
}

/// The status of all workers together, or outside a fleet the process's own.
pub(crate) async fn fleet_status(instance: &Instance) -> Outcome<Status> {
    Client::with(instance, Purpose::Look, async |client| client.get(FLEET_STATUS).await).await
}

/// Stores with a cursor what KCL's lease table says now.
pub(crate) async fn mark_kcl(instance: &Instance, cursor: &CursorName, mark: KclMark) -> Outcome {
    let path = format!("cursors/{cursor}/kcl");
    let send = async |client: &mut Client| client.send(Method::POST, &path, Some(&mark)).await;
    Client::with(instance, Purpose::Change, send).await.map(drop)
}
