//! Which process is at the other end of a loopback connection.

use std::net::SocketAddr;

use super::processes::descendants;

/// The process below `reaper` that has the client's end, if there is one.
pub(crate) fn client_below(
    client: SocketAddr,
    server: SocketAddr,
    reaper: u32,
    _last: Option<u32>,
) -> Option<u32> {
    let pids = Vec::from_iter(descendants(reaper).iter().map(u32::to_string));
    // Each process has a line `p4026`, followed by a line `nFROM->TO` for each of its connections.
    let listing = super::output_of("lsof", &["-nP", "-a", "-iTCP", "-Fpn", "-p", &pids.join(",")]);
    let connection = format!("n{client}->{server}");
    let (before, _) = listing.split_once(&format!("{connection}\n"))?;
    let pid = before.lines().rev().find_map(|line| line.strip_prefix('p'))?;
    pid.parse().ok().filter(|_| pids.iter().any(|below| below == pid))
}
