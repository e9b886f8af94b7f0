//! Commands and configurations with several streams.

use serde_json::{Value, json};

use super::{Streams, TWO, address};
use crate::cli::http::TOKEN;
use crate::cli::{Process, until};

#[test]
fn no_command_guesses_the_stream_whether_or_not_fanlog_runs() {
    let mut streams = Streams::new(1);
    for name in ["orders", "web-clicks"] {
        streams.put(name, 3);
    }
    streams.file("token", TOKEN);
    let cursor = "[cursor.a]\nstreams = ['orders', 'clicks']";
    let run = streams
        .run_streams(&format!("listen = '127.0.0.1:0'\ntoken_file = 'token'\n{TWO}{cursor}"), 2);
    until("the records", || streams.overview_of("clicks")["status"]["log"]["records"] == 3);
    let url = format!("--url http://{} --token-file token", address(&run, "listening address="));
    let try_each_way = |ways: &[&str]| {
        for way in ways {
            let command = |words: &str| {
                let words = format!("{words} {way}");
                Process::start(streams.command(&streams.program).args(words.split(' '))).finish()
            };
            for words in [
                "cursor seek a --to latest --yes",
                "cursor pause a",
                "cursor delete a --yes",
                "read",
            ] {
                command(words).failed(&["several streams: clicks, orders", "--stream"]);
            }
            command("cursor pause a --stream click").failed(&["no stream click", "clicks, orders"]);
            for name in ["clicks", streams.get("web-clicks").arn()] {
                streams.check("web-clicks", &command(&format!("read --stream {name}")).ok().data());
            }
            command("cursor pause a --stream clicks").ok();
            let status = command("status --json").ok().records().remove(0);
            let paused =
                |at: usize| status["streams"][at]["status"]["cursors"][0]["paused"].clone();
            assert_eq!([paused(0), paused(1)], [true, false]);
            let screen = command("status").ok().stdout;
            assert!(
                screen.contains("clicks: a is paused") && screen.contains("orders/a"),
                "{screen}"
            );
            assert!(
                command("status --stream clicks")
                    .ok()
                    .stdout
                    .contains("clicks, which is web-clicks")
            );
            command("cursor resume a --stream clicks").ok();
        }
    };
    try_each_way(&["--config fanlog.toml", "--data-dir data", &url]);
    let shown = streams.terminal("top", "orders/a", "sq")["output"].to_string();
    assert!(shown.contains("STREAM") && shown.contains("web-clicks"), "{shown}");
    run.stop();
    try_each_way(&["--config fanlog.toml", "--data-dir data"]);

    streams.configured("verify --stream clicks").ok();
    streams.configured("reload").failed(&["is not running"]);
    let mut command = streams.command(&streams.program);
    command.args("cursor pause a --data-dir data/streams/orders --stream clicks".split(' '));
    Process::start(&mut command).finish().failed(&["no stream clicks"]);
    let mut command = streams.command(&streams.program);
    command.args("cursor pause a --data-dir data/streams/orders".split(' '));
    Process::start(command.env("FANLOG_STREAM", "clicks")).finish().failed(&["no stream clicks"]);
}

#[test]
fn a_flag_of_a_command_wins_over_the_streams_table() {
    let streams = Streams::new(1);
    for name in ["old", "new"] {
        streams.run_streams(&format!("[streams.orders]\nconsumer_name = '{name}'"), 1).stop();
    }
    streams.configured("deregister --stream orders --consumer-name old --yes").ok();
    until("a consumer to go", || streams.get("orders").consumers().len() == 1);
    assert_eq!(streams.get("orders").consumers(), ["new"]);
}

#[test]
fn check_tries_every_stream_and_gives_each_role_its_policy() {
    let streams = Streams::new(1);
    streams.configure(&format!("{TWO}[streams.missing]"));
    let report =
        streams.configured("check --json").failed(&["stream missing:"]).records().remove(0);
    let checks = report["checks"].as_array().unwrap().iter();
    let described = checks.filter(|it| it["subject"] == "kinesis:DescribeStreamSummary");
    let described = Value::from_iter(described.map(|it| json!([it["stream"], it["result"]])));
    assert_eq!(described, json!([["clicks", "ok"], ["missing", "failed"], ["orders", "ok"]]));
    assert!(!streams.dir.exists());

    let policy = |config: &str| {
        streams.configure(config);
        serde_json::from_str::<Value>(&streams.configured("check --policy").ok().stdout).unwrap()
    };
    let arns = ["web-clicks", "orders"].map(|name| streams.get(name).arn().to_owned());
    assert_eq!(policy(TWO)["Statement"][0]["Resource"], json!(arns));
    let statements = policy(&format!("{TWO}mode = 'polling'"))["Statement"].take();
    let ids = Vec::from_iter(statements.as_array().unwrap().iter().map(|it| &it["Sid"]));
    assert_eq!(ids, ["ReadStream", "ReadStream2", "UseConsumer"]);

    let (role, theirs) = (
        "arn:aws:iam::210987654321:role/reader",
        "arn:aws:kinesis:eu-west-1:210987654321:stream/c",
    );
    let by_role =
        policy(&format!("[streams.orders]\n[streams.c]\nstream = '{theirs}'\nrole_arn = '{role}'"));
    assert_eq!(by_role[role]["Statement"][0]["Resource"], json!([theirs]));
    let own = &by_role["fanlog's own credentials"]["Statement"];
    assert_eq!([&own[0]["Resource"], &own[2]["Resource"]], [&json!([arns[1]]), &json!([role])]);
}

#[test]
fn a_configuration_that_leaves_a_stream_in_doubt_is_refused_with_its_cause() {
    let streams = Streams::new(1);
    let hook = "[processor.p]\nwebhook = 'http://127.0.0.1:1/'\n";
    let token = "[token.t]\nvalue = 'a-token-that-is-long-enough'\n";
    for (config, cause) in [
        (format!("{TWO}{hook}"), "processor p: say which streams it is for"),
        (format!("{TWO}{hook}streams = []"), "say which streams"),
        (format!("{TWO}{hook}streams = ['order']"), "did you mean"),
        (format!("{TWO}[cursor.c]"), "cursor c: say which streams"),
        (format!("{TWO}{token}read_stream = true"), "token t: say which streams"),
        (format!("{TWO}{token}admin = true\nstreams = ['orders']"), "is for all streams"),
        (
            format!("{TWO}{hook}streams = ['orders', 'clicks']\nfrom = '7'\nfrom_shard = 0"),
            "from_shard cannot",
        ),
        (format!("stream = 'orders'\n{hook}streams = ['orders']"), "no meaning without"),
        (format!("stream = 'orders'\n{TWO}"), "stream goes in one of those"),
        (format!("{TWO}listen = '127.0.0.1:0'"), "line 6: listen is for all streams together"),
        (format!("{TWO}form = 'latest'"), "did you mean"),
        (
            format!("{TWO}[streams.sales]\nstream = 'orders'"),
            "orders and sales are the same stream",
        ),
        ("[streams.'..']\nstream = 'orders'".into(), "cannot be called"),
        ("streams = ['orders']".into(), "expected a table such as [streams.NAME]"),
    ] {
        streams.configure(&config);
        streams.configured("run").failed(&[cause]);
    }
    assert!(!streams.dir.exists());
}
