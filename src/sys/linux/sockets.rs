//! Which process is at the other end of a loopback connection. The kernel knows which socket made
//! a connection, and which processes have that socket open.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;

use super::processes::{descendants, parent_of};

/// The process below `reaper` that has the client's end, if there is one. `last` is the one that had
/// the connection before, which saves reading all of `/proc`.
pub(crate) fn client_below(
    client: SocketAddr,
    server: SocketAddr,
    reaper: u32,
    last: Option<u32>,
) -> Option<u32> {
    // Java connects to an IPv4 address from an IPv6 socket. A table that changes while it is read
    // can lack a line, so each is read twice.
    let tables = [("tcp", &[][..]), ("tcp6", &[[0; 4], [0; 4], [0, 0, 0xff, 0xff]])].repeat(2);
    let mut looks = tables.into_iter().map(|(table, prefix)| inode(table, prefix, client, server));
    let found = looks.find_map(|found| found.ok().flatten());
    let socket = format!("socket:[{}]", found?);
    let has_it = |pid: &u32| {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files
            .filter_map(|file| fs::read_link(file.path()).ok())
            .any(|it| it.as_os_str() == &*socket)
    };
    let is_ours = |&pid: &u32| {
        std::iter::successors(Some(pid), |&pid| parent_of(pid)).any(|pid| pid == reaper)
    };
    let known = last.filter(|pid| has_it(pid) && is_ours(pid));
    known.or_else(|| descendants(reaper).into_iter().find(has_it))
}

/// The inode of the socket at `local` that is connected to `remote`. A table writes an address as
/// words in the machine's byte order, and `prefix` has those that come before an IPv4 address's.
fn inode(
    table: &str,
    prefix: &[[u8; 4]],
    local: SocketAddr,
    remote: SocketAddr,
) -> io::Result<Option<String>> {
    let spell = |address: SocketAddr| {
        let SocketAddr::V4(address) = address else { return String::new() };
        let words = prefix.iter().copied().chain([address.ip().octets()]);
        let words: String = words.map(|it| format!("{:08X}", u32::from_ne_bytes(it))).collect();
        format!("{words}:{:04X}", address.port())
    };
    let connection = format!(" {} {} ", spell(local), spell(remote));
    // Reading the table slows down as it grows, so this stops at the line that it wants.
    for line in BufReader::new(File::open(format!("/proc/self/net/{table}"))?).lines() {
        if let Some((_, rest)) = line?.split_once(&connection) {
            return Ok(rest.split_ascii_whitespace().nth(6).map(Into::into));
        }
    }
    Ok(None)
}
