//! A simulated distance: a TCP relay that holds every byte for a while, each way. Handshakes,
//! calls and HTTP/2's flow control then all pay the round trip.
//!
//! It uses threads, because Tokio's timers are only good to a millisecond.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

use crate::clock;

const CHUNK: usize = 64 << 10;
/// Far more than a steady load has on its way, so that only a reader that stops holds up a writer.
const CHUNKS_IN_FLIGHT: usize = 4096;

/// Gives the address that leads to `server`, for as long as the process lives.
pub fn relay(server: SocketAddr, one_way: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((server.ip(), 0))?;
    let address = listener.local_addr()?;
    let connect = move |near: io::Result<TcpStream>| {
        let (near, far) = (near?, TcpStream::connect(server)?);
        carry(near.try_clone()?, far.try_clone()?, one_way)?;
        carry(far, near, one_way)
    };
    // The client sees a connection that fails here as closed.
    thread::spawn(move || listener.incoming().map(connect).for_each(drop));
    Ok(address)
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = sync_channel(CHUNKS_IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && sender.send((clock::now() + delay, buffer[..len].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        let carried = chunks.iter().try_for_each(|(due, chunk)| {
            clock::sleep_until(due);
            to.write_all(&chunk)
        });
        carried.and(to.shutdown(Shutdown::Write))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_comes_whole_and_no_sooner_than_the_round_trip() -> io::Result<()> {
        let (server, one_way) = (TcpListener::bind("127.0.0.1:0")?, Duration::from_millis(25));
        let mut client = TcpStream::connect(relay(server.local_addr()?, one_way)?)?;
        let (sent, mut answer) = (clock::now(), String::new());
        client.write_all(b"hello")?;
        client.shutdown(Shutdown::Write)?;
        let (echo, _) = server.accept()?;
        io::copy(&mut &echo, &mut &echo)?;
        drop(echo);
        client.read_to_string(&mut answer)?;
        assert_eq!(answer, "hello");
        assert!(clock::now() - sent >= 2 * one_way);
        Ok(())
    }
}
