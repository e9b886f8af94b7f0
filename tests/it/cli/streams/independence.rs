//! Streams that fail, come and go beside others.

use fanlog::sim::Fault;

use super::{FUNCTION, Streams, TWO};
use crate::cli::monitoring::Monitor;
use crate::cli::until;

#[test]
fn a_stream_that_is_missing_or_denied_shows_everywhere_and_is_tried_again() {
    let mut streams = Streams::new(2);
    let keys = "[other]\naws_access_key_id = other\naws_secret_access_key = x\n";
    let file = streams.file("credentials", keys).display().to_string();
    streams.world.home.env.insert("AWS_SHARED_CREDENTIALS_FILE", file);
    streams.kinesis.inject(Fault::error("AccessDeniedException").access_key("other"));
    let config = format!(
        "metrics_listen = '127.0.0.1:0'\n{TWO}profile = 'other'\n[streams.late]\n\
         [processor.audit]\nstreams = ['orders', 'clicks', 'late']\n{FUNCTION}"
    );
    let run = streams.run_streams(&config, 1);
    let monitor = Monitor::of(&run);
    streams.put("orders", 10);
    streams.await_handled("orders");
    for (name, why) in [("clicks", "AccessDenied"), ("late", "late")] {
        until("the reason", || {
            streams.overview_of(name)["trouble"]["reason"].to_string().contains(why)
        });
        assert_eq!(monitor.value("fanlog_ready", &format!("stream=\"{name}\"")), Some(0.0));
        assert!(
            run.stderr().contains(&format!("stream{{id={name}}}: the stream is not being read"))
        );
    }
    let reasons = "clicks: it cannot be started\nlate: it cannot be started\n";
    until("the others to be ready", || monitor.get("/readyz") == (503, reasons.into()));
    let statuses =
        ["/healthz", "/readyz/orders", "/readyz/late", "/readyz/none"].map(|it| monitor.get(it).0);
    assert_eq!(statuses, [200, 200, 503, 404]);
    assert!(streams.configured("status").ok().stdout.contains("1 of 3 running"));

    streams.kinesis.clear_faults();
    streams.kinesis.create_stream("late", 1).unwrap();
    for name in ["web-clicks", "late"] {
        streams.put(name, 10);
        streams.await_handled(name);
    }
    until("all to be ready", || monitor.get("/readyz").0 == 200);
    let handled = || monitor.value("fanlog_processor_handled_records_total", "stream=\"clicks\"");
    until("the stream's own count", || handled() == Some(10.0));
    assert!(streams.overview_of("late")["trouble"].is_null());
    run.stop();
}

#[test]
fn a_deleted_streams_log_is_still_read_and_kinesis_is_asked_for_it_less_and_less() {
    let mut streams = Streams::new(1);
    let run = streams
        .run_streams(&format!("{TWO}[processor.audit]\nstreams = ['clicks']\n{FUNCTION}"), 2);
    streams.configured("cursor pause audit --stream clicks").ok();
    streams.put("web-clicks", 5);
    until("the records", || streams.overview_of("clicks")["status"]["log"]["records"] == 5);
    streams.kinesis.delete_stream("web-clicks");
    until("the deletion to show", || streams.overview_of("clicks")["trouble"].is_object());
    let before = streams.kinesis.calls().len();
    streams.configured("cursor resume audit --stream clicks").ok();
    streams.await_handled("web-clicks");
    std::thread::sleep(std::time::Duration::from_secs(3));
    let calls = &streams.kinesis.calls()[before..];
    assert!(calls.iter().filter(|it| it.error().is_some()).count() <= 8, "{calls:?}");
    run.stop();
}

#[test]
fn a_reload_adds_restarts_and_removes_streams_and_leaves_the_others_alone() {
    let mut streams = Streams::new(2);
    let config = |more: &str| {
        format!(
            "metrics_listen = '127.0.0.1:0'\n[streams.orders]\n{more}\n[processor.audit]\nstreams = ['orders']\n{FUNCTION}"
        )
    };
    let run = streams.run_streams(&config(""), 1);
    let monitor = Monitor::of(&run);
    streams.put("orders", 5);
    streams.await_handled("orders");
    let reload = |more: &str| {
        streams.configure(&config(more));
        streams.configured("reload")
    };
    reload("[streams.clicks]\nstream = 'web-clikcs'").failed(&["stream clicks has not started"]);
    let said = reload("[streams.clicks]\nstream = 'web-clicks'").ok().stdout;
    assert!(said.contains("Restarted stream clicks."), "{said}");
    assert!(monitor.value("fanlog_ready", "stream=\"clicks\"").is_some());
    let many = String::from_iter((0..8).map(|it| format!("[streams.s{it}]\n")));
    reload(&many).failed(&["max_disk is too small for 9 streams"]);
    reload("[streams.clicks]\nrenew_after = '1h'").failed(&["stream clicks: renew-after"]);

    let said = reload("").ok().stdout;
    assert!(said.contains("streams/clicks\" is kept, and its consumer is still billed"), "{said}");
    until("its metrics to go", || !monitor.get("/metrics").1.contains("clicks"));
    assert_eq!(streams.get("web-clicks").consumers().len(), 1);
    streams.configured("deregister --stream clicks --yes").ok();
    assert_eq!(streams.get("web-clicks").consumers(), [""; 0]);

    streams.put("orders", 1);
    streams.await_handled("orders");
    let log = run.stop().stderr;
    assert_eq!(log.matches("stream{id=orders}: running").count(), 1, "{log}");
    assert_eq!(log.matches("stopping once the calls").count(), 1, "{log}");
}
