//! One reader of a scene, and the pace at which it takes what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::Value;

use super::Scene;
use crate::cli::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Slow,
    /// It takes nothing until the healthy readers have had everything.
    Stuck,
}

pub struct Reader<'a> {
    pub scene: &'a Scene,
    pub health: Health,
    /// Where a processor's calls come.
    pub listener: &'a TcpListener,
}

/// A connection that is read at its reader's pace.
pub struct Paced<'a>(&'a Reader<'a>, pub TcpStream);

impl Read for Paced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.1.read(buffer)?;
        self.0.pause();
        Ok(len)
    }
}

impl Reader<'_> {
    pub fn pause(&self) {
        match self.health {
            Health::Healthy => {}
            Health::Slow => std::thread::sleep(Duration::from_millis(10)),
            Health::Stuck => drop(self.scene.gate.read()),
        }
    }

    pub fn paced(&self, socket: TcpStream) -> BufReader<Paced<'_>> {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        BufReader::with_capacity(64 << 10, Paced(self, socket))
    }

    /// The body of a successful reply. HTTP/1.0 ends it with the connection.
    pub fn post(
        &self,
        address: &str,
        path: &str,
        headers: &str,
        body: Value,
    ) -> BufReader<Paced<'_>> {
        let (mut socket, body) = (TcpStream::connect(address).unwrap(), body.to_string());
        let head = format!("POST /{path} HTTP/1.0\r\n{headers}Content-Length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut reply = self.paced(socket);
        let head = read_head(&mut reply);
        assert_eq!(&head[9..10], "2", "{head}{}", std::io::read_to_string(&mut reply).unwrap());
        reply
    }

    pub fn kinesis(&self, operation: &str, body: Value) -> BufReader<Paced<'_>> {
        let target = format!("Host: localhost\r\nX-Amz-Target: Kinesis_20131202.{operation}\r\n");
        self.post(&self.scene.endpoint, "", &target, body)
    }

    /// Calls `next` until that has given all of the stream's records.
    pub fn all(&self, next: impl FnMut() -> Vec<String>) -> Vec<String> {
        take(self.scene.world.sent.len(), next)
    }
}

pub fn take(count: usize, mut next: impl FnMut() -> Vec<String>) -> Vec<String> {
    let mut got = Vec::new();
    while got.len() < count {
        got.extend(next());
    }
    got
}

pub fn read_head(from: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(from.read_line(&mut head).unwrap(), 0, "closed after {head:?}");
    }
    head
}
