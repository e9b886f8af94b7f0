//! How two workers prove themselves to each other. Workers of other releases speak this too.
//!
//! 1. The caller sends [`HELLO`], a nonce, and the called worker's name after its length.
//! 2. The called worker sends a nonce and its proof.
//! 3. The caller sends its proof.
//!
//! A proof is the HMAC-SHA256, under the secret, of its sender's role, both nonces and that name.

use std::io;

use aws_lc_rs::hmac::{self, HMAC_SHA256};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::secret::Secret;
use crate::server::limits::READ_TIME;
use crate::server::listen::Io;

/// No request of HTTP's starts with the first byte. The last is this protocol's version.
const HELLO: [u8; 8] = *b"\xfafanlog\x01";
const LEN: usize = 32;

pub(in crate::server) enum Sorted<S> {
    Client(S),
    Link(S),
}

/// Waits for a connection's first byte, and leaves that to be read. Gives `None` if none comes.
pub(in crate::server) async fn sort(socket: impl Io) -> Option<Sorted<impl Io>> {
    // A read of more than the buffer's size passes it by.
    let mut socket = BufReader::with_capacity(1, socket);
    let is_link = timeout(READ_TIME, socket.fill_buf()).await.ok()?.ok()?.first() == HELLO.first();
    Some(if is_link { Sorted::Link(socket) } else { Sorted::Client(socket) })
}

/// What both proofs are about.
struct Exchange<'a> {
    secret: &'a Secret,
    nonces: [[u8; LEN]; 2],
    worker: &'a [u8],
}

impl Exchange<'_> {
    fn proof(&self, role: &[u8; 6]) -> hmac::Tag {
        let key = hmac::Key::new(HMAC_SHA256, self.secret.expose().as_bytes());
        hmac::sign(&key, &[role, self.nonces.as_flattened(), self.worker].concat())
    }

    async fn check(&self, role: &[u8; 6], socket: &mut impl Io) -> io::Result<()> {
        let proof: [u8; LEN] = read(socket).await?;
        match bool::from(proof.ct_eq(self.proof(role).as_ref())) {
            true => Ok(()),
            false => Err(refused("it does not have the fleet's secret")),
        }
    }
}

fn refused(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn nonce() -> io::Result<[u8; LEN]> {
    let mut nonce = [0; LEN];
    aws_lc_rs::rand::fill(&mut nonce).map_err(io::Error::other)?;
    Ok(nonce)
}

async fn read<const N: usize>(socket: &mut impl Io) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    socket.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn write(socket: &mut impl Io, parts: &[&[u8]]) -> io::Result<()> {
    socket.write_all(&parts.concat()).await?;
    socket.flush().await
}

pub(super) async fn call(socket: &mut impl Io, worker: &str, secret: &Secret) -> io::Result<()> {
    let (ours, worker) = (nonce()?, worker.as_bytes());
    let len = u8::try_from(worker.len()).map_err(io::Error::other)?;
    write(socket, &[&HELLO, &ours, &[len], worker]).await?;
    let theirs = read(socket).await.map_err(|_| refused("something else listens there"))?;
    let exchange = Exchange { secret, nonces: [ours, theirs], worker };
    exchange.check(b"called", socket).await?;
    write(socket, &[exchange.proof(b"caller").as_ref()]).await
}

/// `find` gives the secret, and whatever goes with it, if this is the worker of that name. A call for
/// another worker gives `None`: addresses are used again, so that is no attack.
pub(in crate::server) async fn admit<T>(
    socket: &mut impl Io,
    find: impl FnOnce(&[u8]) -> Option<(Secret, T)>,
) -> io::Result<Option<T>> {
    if read(socket).await? != HELLO {
        return Err(refused("it is no worker, or one of a later release"));
    }
    let theirs = read(socket).await?;
    let mut worker = vec![0; socket.read_u8().await?.into()];
    socket.read_exact(&mut worker).await?;
    let Some((secret, found)) = find(&worker) else { return Ok(None) };
    let ours = nonce()?;
    let exchange = Exchange { secret: &secret, nonces: [theirs, ours], worker: &worker };
    write(socket, &[&ours, exchange.proof(b"called").as_ref()]).await?;
    exchange.check(b"caller", socket).await.map(|()| Some(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each end trusts the other, when `a` is called with the secret "right".
    async fn meet(name: &'static str, secret: &str) -> (bool, bool) {
        let (mut near, mut far) = tokio::io::duplex(1024);
        let find =
            |called: &[u8]| (called == name.as_bytes()).then(|| (secret.to_owned().into(), ()));
        tokio::join!(
            async move { call(&mut near, "a", &"right".to_owned().into()).await.is_ok() },
            async move { matches!(admit(&mut far, find).await, Ok(Some(()))) },
        )
    }

    #[tokio::test]
    async fn only_the_worker_that_is_called_and_has_the_secret_is_trusted() {
        assert_eq!(meet("a", "right").await, (true, true));
        assert_eq!(meet("a", "wrong").await, (false, false));
        assert_eq!(meet("b", "right").await, (false, false));
    }

    #[tokio::test]
    async fn a_caller_cannot_hand_the_workers_own_proof_back() {
        let (mut near, mut far) = tokio::io::duplex(1024);
        let echo = async {
            write(&mut near, &[&HELLO, &[7; LEN], b"\x01a"]).await.unwrap();
            let answer: [u8; 2 * LEN] = read(&mut near).await.unwrap();
            write(&mut near, &[&answer[LEN..]]).await.unwrap();
        };
        let admitting = admit(&mut far, |_| Some(("right".to_owned().into(), ())));
        let ((), admitted) = tokio::join!(echo, admitting);
        assert_eq!(admitted.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
