//! The API's TCP address.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::connection::Accept;
use super::guard::{Guard, Token};
use crate::{Error, ErrorKind, Result};

/// A bound TCP address, for [`Server::listen`](super::Server::listen). There is no TLS.
#[derive(Debug)]
pub struct Listen {
    listener: TcpListener,
    address: SocketAddr,
    pub(super) guard: Guard,
}

impl Listen {
    /// Binds `addr` at once. With a token, every request must carry it as a bearer token. It must
    /// be called within a Tokio runtime.
    ///
    /// # Errors
    ///
    /// The address is not loopback and there is no token; the token is not 16 to 1,024 visible
    /// ASCII characters; or the address cannot be bound.
    pub fn bind(addr: SocketAddr, token: Option<String>) -> Result<Self> {
        let guard = match token {
            Some(token) => Guard::Token(Token::new(&token)?),
            None if addr.ip().to_canonical().is_loopback() => Guard::Loopback,
            None => {
                let remedy = "set a token, or listen on 127.0.0.1";
                let message = format_args!("{addr} is not loopback, so it needs a token; {remedy}");
                return Err(Error::invalid(message));
            }
        };
        let bound = (|| {
            let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit this, so a machine that vanishes does not hold a cursor for ever.
            socket.set_keepalive(true)?;
            socket.bind(addr)?;
            let listener = socket.listen(1024)?;
            io::Result::Ok(Self { address: listener.local_addr()?, listener, guard })
        })();
        bound.map_err(|error| {
            let in_use = error.kind() == io::ErrorKind::AddrInUse;
            let kind = if in_use { ErrorKind::InUse } else { ErrorKind::InvalidInput };
            Error::new(kind, format_args!("cannot listen on {addr}: {error}; use another address"))
        })
    }

    /// The address, with the port that was chosen if 0 was given.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl Accept for Listen {
    type Io = TcpStream;

    async fn accept(&self) -> io::Result<TcpStream> {
        let (client, _) = self.listener.accept().await?;
        // It fails only on a connection that is broken already.
        let _ = client.set_nodelay(true);
        Ok(client)
    }
}
