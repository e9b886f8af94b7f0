//! Where each stream's log is, and that none starts anew while it has one.

use super::{FUNCTION, Streams, TWO};
use crate::cli::{Process, source, tool, until};

fn audited(tables: &str, names: &str) -> String {
    format!("{tables}[processor.audit]\nstreams = [{names}]\n{FUNCTION}\n")
}

/// What the Python client pulls from the cursor `py` in the data directory, with these arguments.
fn pull(streams: &Streams, arguments: &str) -> Vec<String> {
    let script = format!(
        "import fanlog\nwith fanlog.Client('data'{arguments}).cursor('py').fetch() as batch:\n  \
         for record in batch: print(record.data.decode())"
    );
    let mut python = streams.command(tool("bin/python"));
    python.args(["-B", "-c", &script]).env("PYTHONPATH", source("python"));
    Process::start(&mut python).finish().ok().stdout.lines().map(String::from).collect()
}

#[test]
fn a_directory_of_one_stream_becomes_one_of_several_and_is_renamed_with_no_repeat() {
    let mut streams = Streams::new(1);
    streams.put("orders", 5);
    let run = streams.run_streams(&format!("stream = 'orders'\n[processor.audit]\n{FUNCTION}"), 1);
    streams.await_handled("orders");
    assert_eq!(pull(&streams, ""), streams.sent["orders"]);
    streams.configure(&audited(TWO, "'orders'"));
    streams.configured("reload").failed(&["needs a restart"]);
    run.stop();

    streams.put("orders", 1);
    streams.put("web-clicks", 1);
    let run = streams.run_streams(&audited(TWO, "'orders', 'clicks'"), 2);
    for name in ["orders", "web-clicks"] {
        streams.await_handled(name);
    }
    // A client that has always named only the directory goes on.
    assert_eq!(pull(&streams, ""), streams.sent["orders"][5..]);
    assert_eq!(pull(&streams, ", stream='clicks'"), streams.sent["web-clicks"]);
    streams.start("run --stream orders").finish().failed(&["in use"]);
    streams.configured("run").failed(&["in use"]);

    let renamed = "[streams.sales]\nstream = 'orders'\n[streams.web-clicks]\n";
    streams.configure(&audited(renamed, "'sales', 'web-clicks'"));
    let said = streams.configured("reload").ok().stdout;
    assert!(said.contains("Added stream sales") && !said.contains("Removed"), "{said}");
    for name in ["orders", "web-clicks"] {
        streams.put(name, 5);
        streams.await_handled(name);
        assert_eq!(streams.get(name).consumers().len(), 1);
    }
    run.stop();
    assert_eq!(streams.ok("read --stream sales").data(), streams.sent["orders"]);
    assert!(!streams.dir.join("streams/clicks").exists());
}

#[test]
fn a_stream_can_have_a_directory_of_its_own_and_is_not_started_anew_beside_it() {
    let mut streams = Streams::new(1);
    streams.put("web-clicks", 3);
    let run = streams.run_streams(&audited(&format!("{TWO}data_dir = 'big'\n"), "'clicks'"), 2);
    streams.await_handled("web-clicks");
    run.stop();
    assert!(streams.folder.path().join("big/segments").exists());
    assert_eq!(streams.ok("read --stream clicks").data(), streams.sent["web-clicks"]);
    streams.start("run --stream orders").finish().failed(&["several streams: clicks, orders"]);
}

#[test]
fn a_data_dir_that_has_slipped_into_a_table_is_asked_for_above_it() {
    let streams = Streams::new(1);
    streams.file("fanlog.toml", "[streams.orders]\ndata_dir = 'data'\n[streams.web-clicks]");
    streams.configured("run").failed(&["data_dir above the file's first [table]"]);
}

#[test]
fn a_log_that_can_be_either_of_two_streams_is_given_to_neither() {
    let streams = Streams::new(1);
    streams.run("--max-disk 32MiB").stop();
    streams.configure(
        "[streams.a]\nstream = 'orders'\n[streams.b]\nstream = 'orders'\nregion = 'us-east-1'",
    );
    streams.configured("check").failed(&["can be a or b"]);
}

#[test]
fn a_directory_that_a_table_names_stays_where_it_is_when_the_table_is_renamed() {
    let mut streams = Streams::new(1);
    streams.put("orders", 3);
    let run = streams.run_streams(&audited("[streams.orders]\n", "'orders'"), 1);
    streams.await_handled("orders");
    run.stop();
    let renamed = "[streams.sales]\nstream = 'orders'\ndata_dir = 'data/streams/orders'\n";
    for _ in 0..2 {
        streams.put("orders", 1);
        let run = streams.run_streams(&audited(renamed, "'sales'"), 1);
        streams.await_handled("orders");
        run.stop();
    }
}

#[test]
fn a_stream_does_not_start_anew_when_another_has_taken_its_name() {
    let streams = Streams::new(1);
    streams.run_streams("[streams.a]\nstream = 'orders'", 1).stop();
    streams.configure("[streams.a]\nstream = 'web-clicks'\n[streams.b]\nstream = 'orders'");
    let report = streams.configured("check").failed(&["stream a"]).stdout;
    assert!(report.contains("is now called b and not a; move it to"), "{report}");
    std::fs::rename(streams.dir.join("streams/a"), streams.dir.join("streams/b")).unwrap();
    streams.configured("check").ok();
}

#[test]
fn a_removed_stream_whose_log_is_beside_the_shared_socket_is_read_and_deregistered() {
    let mut streams = Streams::new(1);
    streams.put("orders", 3);
    let run = streams.run_streams(&format!("stream = 'orders'\n[processor.audit]\n{FUNCTION}"), 1);
    streams.await_handled("orders");
    run.stop();
    let run = streams.run_streams(TWO, 2);
    streams.configure("[streams.clicks]\nstream = 'web-clicks'");
    streams.configured("reload").ok();
    streams.check("orders", &streams.configured("read --stream orders").ok().data());
    streams.configured("deregister --stream orders --yes").ok();
    until("the consumer to go", || streams.get("orders").consumers().is_empty());
    run.stop();
}
