//! Several streams in a fleet.

use super::{FUNCTION, Streams, TWO, address};
use crate::cli::http::TOKEN;
use crate::cli::{Home, Process, firsts, source, tool, until};
use crate::dynamo::Dynamo;

fn worker_home(streams: &Streams, dynamo: &Dynamo) -> Home {
    let mut home = Home::new(streams.kinesis.endpoint_url());
    home.env.insert("AWS_ENDPOINT_URL_DYNAMODB", dynamo.main.url());
    home.use_test_tools();
    home.file("token", TOKEN);
    home
}

/// A processor whose children on all workers write in the world's own folder.
fn audit(streams: &Streams, keys: &str) -> String {
    streams.configure("");
    format!("[processor.audit]\n{FUNCTION}\nworking_dir = {:?}\n{keys}\n", streams.folder.path())
}

#[track_caller]
fn await_audited(streams: &Streams, name: &str) {
    let got = || firsts(streams.lines(&format!("from-{name}")).iter().map(String::as_str));
    until("the function's records", || got().len() >= streams.sent[name].len());
    streams.check(name, &got());
}

#[test]
fn a_stream_that_is_stuck_and_one_that_is_deleted_hold_up_no_reader_of_the_third() {
    let (mut streams, dynamo) = (Streams::new(4), Dynamo::start());
    let stuck = streams.kinesis.create_stream("stuck", 4).unwrap();
    let config = format!(
        "lease_table = 'app'\nkinesis_listen = '127.0.0.1:0'\ntoken_file = 'token'\n{TWO}\
         [streams.stuck]\n[cursor.blocker]\nstreams = ['stuck']\nwhen_full = 'block'\n\
         [processor.never]\nstreams = ['stuck']\nkcl = ['sleep', '600']\nwhen_full = 'block'\n\
         shutdown_grace = '10ms'\n{}",
        audit(&streams, "streams = ['orders', 'clicks']")
    );
    let homes = [(); 2].map(|()| worker_home(&streams, &dynamo));
    let [first, second] = homes.each_ref().map(|home| {
        home.configure(&config);
        let file = home.lines("fanlog.toml").join("\n").replace("256MiB", "96MiB");
        home.file("fanlog.toml", file);
        let run = home.start_configured("run");
        until("the streams to run", || run.stderr().matches(" running ").count() == 3);
        run
    });
    let has_its_half = |home: &Home, name| {
        let workers = home.overview_of(name)["status"]["fleet"]["workers"].take();
        let shares = workers.as_array().into_iter().flatten().map(|it| it["open_shards"].as_u64());
        shares.eq([Some(2); 2])
    };
    for name in ["orders", "clicks", "stuck"] {
        until("the shards to be shared", || homes.iter().all(|home| has_its_half(home, name)));
    }
    assert_eq!(streams.get("web-clicks").consumers(), ["fanlog-app-web-clicks"]);

    let boto3 = |run: &Process, stream: &str, mode: &str| {
        let url = format!("http://{}/{TOKEN}", address(run, "Kinesis's API address="));
        let mut command = streams.command(tool("bin/python"));
        command.arg(source("tests/peers/kinesis_client.py")).arg(mode).env("STREAM", stream);
        Process::start(command.env("AWS_ENDPOINT_URL", url))
    };
    let of_orders = [boto3(&first, "orders", "poll"), boto3(&second, "orders", "fan-out")];
    let of_clicks = boto3(&first, "web-clicks", "flink");
    let await_read = |client: &Process, streams: &Streams, name: &str| {
        client.await_lines(streams.sent[name].len());
        streams.check(name, &Vec::from_iter(client.stdout().lines().map(String::from)));
    };
    for shard in stuck.shards() {
        (0..24).for_each(|_| drop(stuck.put_to(&shard, Some("k"), vec![0; 1 << 20]).unwrap()));
    }
    for home in &homes {
        until("the log to fill", || {
            home.overview_of("stuck")["status"]["log"]["paused"].is_string()
        });
    }
    for name in ["orders", "web-clicks"] {
        streams.put(name, 60);
        await_audited(&streams, name);
    }
    await_read(&of_clicks, &streams, "web-clicks");

    streams.kinesis.delete_stream("web-clicks");
    streams.stream.split(&streams.stream.shards()[0]).unwrap();
    streams.put("orders", 60);
    for home in &homes {
        until("the deletion to show", || home.overview_of("clicks")["trouble"].is_object());
    }
    streams.put("orders", 60);
    await_audited(&streams, "orders");
    of_orders.iter().for_each(|client| await_read(client, &streams, "orders"));
    let screen = homes[0].configured("status --all").ok().stdout;
    let state =
        |name| screen.lines().find_map(|it| it.strip_prefix(name)?.split_whitespace().next());
    assert_eq!(
        ["orders ", "clicks ", "stuck "].map(state),
        ["reading", "down", "paused"].map(Some)
    );

    second.kill();
    streams.put("orders", 60);
    await_audited(&streams, "orders");
    await_read(&of_orders[0], &streams, "orders");
    first.stop();
}

#[test]
fn a_fleets_only_stream_keeps_its_table_when_another_joins_and_a_reload_reaches_every_worker() {
    let (mut streams, dynamo) = (Streams::new(2), Dynamo::start());
    let alone = format!("stream = 'orders'\nlease_table = 'app'\n{}", audit(&streams, ""));
    let home = worker_home(&streams, &dynamo);
    let run = home.run_streams(&alone, 1);
    streams.put("orders", 30);
    streams.await_handled("orders");
    run.stop();

    // The new workers have empty disks.
    let config =
        |tables: &str, keys| format!("lease_table = 'app'\n{tables}{}", audit(&streams, keys));
    let (one, two) =
        (config("[streams.orders]\n", ""), config(TWO, "streams = ['orders', 'clicks']"));
    let homes = [(); 2].map(|()| worker_home(&streams, &dynamo));
    let _runs = homes.each_ref().map(|home| home.run_streams(&one, 1));
    let workers = || homes[0].configured("status --json").records()[0]["fleet"]["workers"].take();
    until("the workers to meet", || workers().as_array().is_some_and(|it| it.len() == 2));
    homes.iter().for_each(|home| home.configure(&two));
    let said = homes[0].configured("reload").ok().stdout;
    assert!(said.contains("Added stream clicks.") && said.contains("on this one: 1"), "{said}");
    for name in ["orders", "web-clicks"] {
        streams.put(name, 30);
        await_audited(&streams, name);
    }
    let before = |line: &&String| streams.sent["orders"][..30].contains(line);
    assert_eq!(streams.lines("from-orders").iter().filter(before).count(), 30);
    let table = |name| homes[1].overview_of(name)["status"]["fleet"]["table"].take();
    assert_eq!([table("orders"), table("clicks")], ["app", "app-web-clicks"]);
}
