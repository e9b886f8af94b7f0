//! The functions for macOS, run on Linux beside Linux's own.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use super::{linux, macos};

/// A shell whose one child has connected to `listener`, and ends when the shell's input does.
fn shell_with_client(listener: &TcpListener) -> (Child, u32) {
    let port = listener.local_addr().unwrap().port();
    let client = format!("exec 3<>/dev/tcp/127.0.0.1/{port}; echo $$; read");
    let mut shell = Command::new("sh");
    shell.args(["-c", "bash -c \"$0\"; true", &client]).stdin(Stdio::piped());
    let mut shell = shell.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (shell, line.parse().unwrap())
}

#[test]
fn both_systems_find_the_processes_below_one() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut shell, child) = shell_with_client(&listener);
    for descendants in [linux::processes::descendants, macos::processes::descendants] {
        assert_eq!(descendants(shell.id()), [child]);
        assert!(descendants(std::process::id()).contains(&child));
        assert!(descendants(child).is_empty());
    }
    shell.wait().unwrap();
}

#[test]
#[ignore = "needs lsof; scripts/check-platforms runs it"]
fn both_systems_tell_a_childs_connection_from_a_strangers() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    let (mut shell, child) = shell_with_client(&listener);
    let (_socket, childs) = listener.accept().unwrap();
    let stranger = TcpStream::connect(server).unwrap();
    for client_below in [linux::sockets::client_below, macos::sockets::client_below] {
        assert_eq!(client_below(childs, server, shell.id(), None), Some(child));
        assert_eq!(client_below(stranger.local_addr().unwrap(), server, shell.id(), None), None);
        assert_eq!(client_below(childs, server, child, None), None);
    }
    shell.wait().unwrap();
}

#[test]
fn a_short_path_leads_to_the_directory_and_its_end_deletes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let long = folder.path().join("x".repeat(200));
    std::fs::create_dir(&long).unwrap();
    let (on_linux, on_macos) =
        (linux::short_path(&long).unwrap(), macos::short_path(&long).unwrap());
    for (name, path) in [("a", &on_linux.0), ("b", &on_macos.0)] {
        assert!(path.as_os_str().len() < 30);
        std::fs::write(path.join(name), "").unwrap();
    }
    drop((on_linux, on_macos));
    assert_eq!(std::fs::read_dir(&long).unwrap().count(), 2);
}
