//! Measures fanlog beside its peers.

fn main() {}
