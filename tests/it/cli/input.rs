//! Variables, files and names as people type them, and the shell's completions.

use super::{FANLOG, Process, World, source};

#[test]
fn a_variable_may_be_empty_or_end_in_a_carriage_return() {
    let mut world = World::new(1);
    world.home.env.extend([
        ("FANLOG_STREAM", "orders\r".into()),
        ("FANLOG_DATA_DIR", "data\r".into()),
        ("FANLOG_MAX_DISK", "2 GB\r".into()),
        ("FANLOG_CONSUMER_ARN", String::new()),
        ("FANLOG_MAX_AGE", String::new()),
    ]);
    let run = Process::start(world.command(FANLOG).arg("run"));
    super::until("fanlog to run", || run.stderr().contains("running"));
    let status = Process::start(world.command(FANLOG).args(["status", "--json"])).finish().ok();
    assert_eq!(status.records()[0]["log"]["max_bytes"], 2_000_000_000);
    assert_eq!(world.status()["mode"], "fan-out");
}

#[test]
fn a_mistyped_variable_cursor_shard_or_property_gets_the_nearest() {
    let mut world = World::new(2);
    world.run("").stop();
    assert_eq!(world.ok("consume --cursor billing").stderr, "");
    assert!(world.ok("consume --cursor biling").stderr.contains("new; did you mean billing?"));
    world.start("read --shard 2").finish().failed(&["the nearest is shardId-000000000001"]);

    let properties = "applicationName = a\nexecutableName = sh\ninitialPositionInStrem = LATEST";
    world.file("kcl.properties", properties);
    let said = world.start("check --kcl-properties kcl.properties").finish();
    said.failed(&["line 3", "mean initialPositionInStream?"]);
    world.file("kcl.properties", properties.replace("appl", "apl"));
    world.start("run --kcl-properties kcl.properties").finish().failed(&["is aplicationName a"]);

    world.home.env.extend([("FANLOG_MAX_DSIK", "1".into()), ("FANLOG_SERVICE_HOST", "x".into())]);
    let said = world.ok("read").stderr;
    assert_eq!(said, "fanlog: FANLOG_MAX_DSIK is ignored; did you mean FANLOG_MAX_DISK?\n");
}

#[test]
fn files_are_read_with_a_byte_order_mark_and_crlf() {
    let mut world = World::new(1);
    world.home.use_test_tools();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let sample = std::fs::read_to_string(source("examples/fanlog.toml")).unwrap();
    world.file("fanlog.toml", windows(&sample));
    let properties = "streamName = orders\napplicationName = a\nexecutableName = sh\n\
                      initialPositionInStream = trim-horizon\nretrievalMode = polling\n";
    world.file("kcl.properties", windows(properties));
    let report =
        world.ok("check --from latest --config fanlog.toml --kcl-properties kcl.properties").stdout;
    assert!(report.contains("processors: 3") && !report.contains("SubscribeToShard"), "{report}");
    world.ok("check --from latest --kcl-properties kcl.properties");
}

#[test]
fn logs_have_colour_only_on_a_terminal_and_not_with_no_color() {
    let mut world = World::new(1);
    world.file("kcl.properties", "applicationName = a\nexecutableName = sh\ncolour = x");
    let words = "check --stream orders --from latest --kcl-properties kcl.properties";
    let has_colour = |text: String| text.contains("WARN").then(|| text.contains('\u{1b}'));
    assert_eq!(has_colour(world.ok(words).stderr), Some(false));
    world.home.env.insert("TERM", "xterm".into());
    assert_eq!(has_colour(world.on_terminal(words, "").stdout), Some(true));
    world.home.env.insert("NO_COLOR", "1".into());
    assert_eq!(has_colour(world.on_terminal(words, "").stdout), Some(false));
}

#[test]
fn bash_completes_commands_and_flags() {
    let world = World::new(1);
    let script = r#"source <("$0" completions bash)
        complete_last() { COMP_WORDS=(fanlog "$@"); COMP_CWORD=$#; _fanlog fanlog "${!#}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}"; }
        complete_last dere; complete_last read --fol; complete_last rea"#;
    let printed = Process::start(world.command("bash").args(["-c", script, FANLOG])).finish().ok();
    assert_eq!(printed.stdout, "deregister\n--follow\nread\n");
}

#[test]
fn a_max_memory_that_will_not_be_used_says_so() {
    let world = super::World::new(1);
    let checked = world.ok("check --stream orders --max-memory 8GiB");
    for said in [checked.stderr, world.run("--max-memory 8GiB").stop().stderr] {
        assert!(said.contains("max_memory is above 2 GiB"), "{said}");
    }
}
