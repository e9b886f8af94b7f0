//! Secrets and records' data stay out of every output, and out of other handlers' reach.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::http::Api;
use super::isolation::shell_handler;
use super::monitoring::Monitor;
use super::{Finished, World, until};

/// Each secret has this in it.
const PLANTED: &str = "pl4nt3d";

#[track_caller]
fn assert_clean(what: &str, output: &Finished) {
    for text in [&output.stdout, &output.stderr] {
        assert!(!text.contains(PLANTED), "`{what}` shows a secret:\n{text}");
    }
}

/// A configuration with a secret in each setting that takes one, and nothing listening at its URLs.
fn planted_tables(version: u32) -> String {
    let child = shell_handler("child", "env >environment.new; mv environment.new environment");
    format!(
        "[processor.hook]
webhook = 'http://127.0.0.1:1/{PLANTED}?key={PLANTED}{version}'
headers.Authorization = 'Bearer {PLANTED}{version}'
headers.X-Key = '${{HOOK_KEY}}'
max_attempts = 1
on_exhausted = 'dead-letter'
dead_letter_url = 'http://127.0.0.1:1/{PLANTED}{version}'
dead_letter_headers.X-Key = '{PLANTED}{version}'
[processor.other]
kcl = ['false']
env.PASSWORD = '{PLANTED}{version}'
{child}
[token.literal]
value = 'a-literal-token-{PLANTED}{version}'
admin = true
[token.named]
value = '${{TEAM_TOKEN}}'
cursors = ['team']
[token.filed]
file = 'token'
read_stream = true
"
    )
}

#[test]
fn a_secret_in_every_setting_shows_in_no_output_and_reaches_no_other_child() {
    let mut world = World::new(1);
    let url = format!("{}/{PLANTED}", world.kinesis.endpoint_url());
    world.home.env.extend([
        ("UPSTREAM", url.clone()),
        ("HOOK_KEY", PLANTED.into()),
        ("TEAM_TOKEN", format!("a-named-token-{PLANTED}")),
        ("FANLOG_TOKEN", format!("a-variables-token-{PLANTED}")),
        ("FANLOG_LEASE_ENDPOINT_URL", format!("{url}\r")),
        ("FANLOG_LEASE_ROLE_ARN", "arn:aws:iam::1:role/leases".into()),
        ("FANLOG_LEASE_EXTERNAL_ID", PLANTED.into()),
        ("FANLOG_CONFIG", "fanlog.toml".into()),
        ("FANLOG_LOG", "trace".into()),
    ]);
    let top =
        "endpoint_url = '${UPSTREAM}'\nlisten = 'localhost:0'\nmetrics_listen = 'localhost:0'\n";
    world.file("token", format!("a-files-token-{PLANTED}"));
    world.file("fanlog.toml", top.to_owned() + &planted_tables(1));
    world.put(1);
    let run = world.run("");
    until("the child's environment", || !world.lines("environment").is_empty());
    until("the webhook to fail", || world.ok("status").stdout.contains("hook, for"));

    world.file("fanlog.toml", top.to_owned() + &planted_tables(2));
    let commands = "run --help|cursor import --help|deregister --help|check|check --json|\
        check --policy|reload --dry-run|reload --json|status --all|status --json|consumers";
    for command in commands.split('|') {
        assert_clean(command, &world.start(command).finish());
    }
    assert!(!Monitor::of(&run).get("/metrics").1.contains(PLANTED));
    assert!(!world.lines("environment").concat().contains(PLANTED));
    assert_clean("run", &run.stop());
}

#[test]
fn a_mistyped_endpoint_url_is_refused_without_its_token() {
    let mut world = World::new(1);
    world.home.env.insert("FANLOG_EXTERNAL_ID", PLANTED.into());
    for typed in
        ["htp://127.0.0.1:1/T", "127.0.0.1:1/T", "http://127.0.0.1:1T", "http://u:T@127.0.0.1:1"]
    {
        for variable in ["FANLOG_ENDPOINT_URL", "AWS_ENDPOINT_URL_KINESIS"] {
            world.home.env.insert(variable, typed.replace('T', PLANTED));
            assert_clean("--help", &world.ok("run --help"));
            let id = world.home.env.remove("FANLOG_EXTERNAL_ID").unwrap();
            for command in ["run --stream orders", "check --stream orders"] {
                assert_clean(typed, &world.start(command).finish().failed(&["not a URL"]));
            }
            world.home.env.insert("FANLOG_EXTERNAL_ID", id);
            world.home.env.remove(variable);
        }
    }
}

#[test]
fn a_variable_without_braces_is_refused_wherever_it_would_be_taken_as_it_stands() {
    let mut world = World::new(1);
    for (text, spelling) in [
        (
            "listen = 'localhost:0'\n[token.t]\nvalue = '$BILLING_TEAM_TOKEN'\nadmin = true",
            "${BILLING_TEAM_TOKEN}",
        ),
        ("data_dir = '$HOME/x'", "${HOME}"),
        ("[processor.p]\nkcl = ['cat']\nenv.PATH = '$PATH:/opt'", "${PATH}"),
    ] {
        world.file("fanlog.toml", text);
        world
            .start("run --stream orders --config fanlog.toml")
            .finish()
            .failed(&["line", spelling]);
    }
    world.home.env.insert("FANLOG_TOKEN", "$BILLING_TEAM_TOKEN".into());
    world
        .start("run --stream orders --listen localhost:0")
        .finish()
        .failed(&["nothing has expanded"]);
    let refused = world.start("run --stream orders --token-file $HOME/token").finish();
    assert!(refused.stderr.contains("nothing has expanded"), "{}", refused.stderr);
}

#[test]
fn run_and_check_say_which_variables_a_child_lacks_and_how_to_pass_them_on() {
    let mut world = World::new(1);
    world.home.env.insert("STAGE", "prod".into());
    let tables =
        "[processor.hook]\nwebhook = 'http://127.0.0.1:1/${STAGE}'\n[processor.p]\nkcl = ['cat']\n";
    for (more, is_told) in [("", true), ("env.STAGE = '${STAGE}'", false)] {
        world.file("fanlog.toml", format!("{tables}{more}"));
        let report = world.ok("check --stream orders --config fanlog.toml").stdout;
        for said in [report, world.run("--config fanlog.toml").stop().stderr] {
            let tells = said.contains("p does not get STAGE") && said.contains("env.STAGE = ");
            assert_eq!(tells, is_told, "{said}");
        }
    }
}

#[test]
fn a_record_that_does_not_decode_is_not_quoted() {
    let world = World::new(1);
    for json in [
        format!("{PLANTED:?}"),
        format!(r#"{{"logEvents":"{PLANTED}"}}"#),
        "4111111111111111".into(),
    ] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(json.as_bytes()).unwrap();
        world.stream.put("key", gzip.finish().unwrap()).unwrap();
    }
    let decoding = "decode = 'cloudwatch-logs'\non_exhausted = 'skip'";
    world.file("fanlog.toml", shell_handler("p", ":") + decoding);
    let run = world.run("--config fanlog.toml");
    world.await_caught_up(3);
    let read = world.ok("read --decode cloudwatch-logs --on-exhausted skip");
    for output in [read, run.stop()] {
        assert_eq!(
            output.stderr.matches("not from CloudWatch Logs").count(),
            3,
            "{}",
            output.stderr
        );
        assert!(!output.stderr.contains("4111111111111111"));
        assert_clean("decoding", &output);
    }
}

#[test]
fn a_cursors_token_reads_the_endpoint_only_with_read_stream() {
    let world = World::new(1);
    let token = |name: &str, rights| format!("[token.{name}]\nvalue = '{name:-<16}'\n{rights}\n");
    let tokens = [
        token("puller", "cursors = ['a']"),
        token("both", "cursors = ['b']\nread_stream = true"),
        token("reader", "read_stream = true"),
    ];
    world.file("fanlog.toml", tokens.concat());
    let (run, api) = Api::start_with(&world, "--config fanlog.toml --kinesis-listen localhost:0");
    let log = run.stderr();
    let endpoint =
        Api(log.split("Kinesis's API address=").nth(1).unwrap().lines().next().unwrap().into());
    let headers = "Host: localhost\r\nX-Amz-Target: Kinesis_20131202.ListShards\r\n";
    let list = |name: &str| {
        endpoint.ask(&format!("POST /{name:-<16}"), headers, r#"{"StreamName":"orders"}"#)
    };
    assert_eq!(["puller", "both", "reader"].map(|name| list(name).status), [400, 200, 200]);
    assert!(list("puller").body["message"].as_str().unwrap().contains("read_stream"));
    let as_reader = format!("Host: localhost\r\nAuthorization: Bearer {:-<16}\r\n", "reader");
    api.ask("GET /v1/status", &as_reader, "").refused(403, "forbidden");
}

#[test]
fn an_admins_token_file_is_refused_if_others_can_write_it_and_named_if_they_can_read_it() {
    let world = World::new(1);
    let file = world.file("token", "a-token-for-these-tests");
    world.file("fanlog.toml", "[token.t]\nfile = 'token'\nadmin = true");
    for source in ["--token-file token", "--config fanlog.toml"] {
        let flags = format!("--listen localhost:0 {source}");
        std::fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
        world
            .start(&format!("run --stream orders {flags}"))
            .finish()
            .failed(&["can replace", "chmod"]);
        for (mode, warns) in [(0o644, true), (0o600, false)] {
            std::fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
            let report = world.ok(&format!("check --stream orders {flags}")).stdout;
            for said in [report, world.run(&flags).stop().stderr] {
                assert_eq!(said.contains("can read the admin's token"), warns, "{said}");
            }
        }
    }
}

#[test]
fn a_token_in_the_usual_endpoint_variable_does_not_reach_children() {
    let mut world = World::new(1);
    let url = format!("{}/s3cret", world.kinesis.endpoint_url());
    world.home.env.insert("AWS_ENDPOINT_URL", url);
    let handler = super::isolation::shell_handler("p", ":");
    world.file("fanlog.toml", format!("endpoint_url = '${{AWS_ENDPOINT_URL}}'\n{handler}"));
    let checked = world.start("check --stream orders --config fanlog.toml").finish().stdout;
    assert!(checked.contains("p does not get AWS_ENDPOINT_URL"), "{checked}");
}
