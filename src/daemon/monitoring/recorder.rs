//! The `metrics` facade's recorder, and Prometheus's text format.
//!
//! The exporter crate's own recorder drops a series only for being idle, which would take a quiet
//! cursor's counters for good. This one drops a series when nothing holds it and its subject is gone.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};
use metrics_util::registry::{Registry, Storage};
use parking_lot::Mutex;

/// Every histogram is of seconds, from a fast disk's sync to a slow handler's call.
const BOUNDS: [f64; 13] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

/// Counts samples as they come, so it takes no more memory while nobody scrapes.
#[derive(Debug)]
struct Buckets(Mutex<Option<metrics_util::storage::Histogram>>);

impl HistogramFn for Buckets {
    fn record(&self, value: f64) {
        self.0.lock().iter_mut().for_each(|buckets| buckets.record(value));
    }
}

#[derive(Debug)]
struct Cells;

impl Storage<Key> for Cells {
    type Counter = Arc<AtomicU64>;
    type Gauge = Arc<AtomicU64>;
    type Histogram = Arc<Buckets>;

    fn counter(&self, _: &Key) -> Self::Counter {
        Arc::default()
    }

    fn gauge(&self, _: &Key) -> Self::Gauge {
        Arc::default()
    }

    fn histogram(&self, _: &Key) -> Self::Histogram {
        Arc::new(Buckets(Mutex::new(metrics_util::storage::Histogram::new(&BOUNDS))))
    }
}

#[derive(Debug)]
pub(super) struct Recorder {
    series: Registry<Key, Cells>,
    help: Mutex<HashMap<String, SharedString>>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { series: Registry::new(Cells), help: Mutex::default() }
    }
}

impl Recorder {
    /// Of a stream's series that nothing holds a handle to, drops each gauge, and all of the cursors
    /// that no longer exist.
    pub fn sweep(&self, stream: &str, cursor_exists: impl Fn(&str) -> bool) {
        let is_kept = |key: &Key, holders: usize| {
            holders > 1 || key.labels().any(|it| it.key() == "stream" && it.value() != stream)
        };
        let stays = |key: &Key, holders: usize| {
            is_kept(key, holders)
                || key.labels().all(|it| it.key() != "cursor" || cursor_exists(it.value()))
        };
        self.series.retain_gauges(|key, cell| is_kept(key, Arc::strong_count(cell)));
        self.series.retain_counters(|key, cell| stays(key, Arc::strong_count(cell)));
        self.series.retain_histograms(|key, cell| stays(key, Arc::strong_count(cell)));
    }

    /// Drops the series of the streams that have gone, once nothing holds a handle to them.
    pub fn sweep_streams(&self, stream_exists: impl Fn(&str) -> bool) {
        let stays = |key: &Key, holders: usize| {
            holders > 1 || key.labels().all(|it| it.key() != "stream" || stream_exists(it.value()))
        };
        self.series.retain_gauges(|key, cell| stays(key, Arc::strong_count(cell)));
        self.series.retain_counters(|key, cell| stays(key, Arc::strong_count(cell)));
        self.series.retain_histograms(|key, cell| stays(key, Arc::strong_count(cell)));
    }

    pub fn render(&self) -> String {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        let mut add = |key: &Key, kind: &'static str, lines: String| {
            families.entry((key.name().to_owned(), kind)).or_default().push(lines);
        };
        self.series.visit_counters(|key, cell| {
            add(key, "counter", line(key, None, None, cell.load(Relaxed)));
        });
        self.series.visit_gauges(|key, cell| {
            add(key, "gauge", line(key, None, None, f64::from_bits(cell.load(Relaxed))));
        });
        self.series.visit_histograms(|key, cell| {
            let Some(histogram) = cell.0.lock().clone() else { return };
            let bucket = |bound: &str, count| line(key, Some("bucket"), Some(bound), count);
            let buckets = histogram.buckets().into_iter();
            let mut lines: String =
                buckets.map(|(bound, n)| bucket(&bound.to_string(), n)).collect();
            lines += &bucket("+Inf", histogram.count());
            lines += &line(key, Some("sum"), None, histogram.sum());
            lines += &line(key, Some("count"), None, histogram.count());
            add(key, "histogram", lines);
        });

        let (mut out, help) = (String::new(), self.help.lock());
        for ((name, kind), mut series) in families {
            if let Some(help) = help.get(&name) {
                write_help_line(&mut out, &name, None, None, help);
            }
            write_type_line(&mut out, &name, None, None, kind);
            series.sort_unstable();
            out.extend(series);
        }
        out
    }

    fn describe(&self, name: &KeyName, help: SharedString) {
        self.help.lock().insert(name.as_str().into(), help);
    }
}

fn line(
    key: &Key,
    suffix: Option<&'static str>,
    bound: Option<&str>,
    value: impl Display,
) -> String {
    let (mut line, labels) =
        (String::new(), LabelSet::from_key_and_global(key, &Default::default()));
    write_metric_line(
        &mut line,
        key.name(),
        suffix,
        &labels,
        bound.map(|it| ("le", it)),
        value,
        None,
    );
    line
}

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.describe(&name, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        self.series
            .get_or_create_counter(&key.to_retained(), |cell| Counter::from_arc(cell.clone()))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.series.get_or_create_gauge(&key.to_retained(), |cell| Gauge::from_arc(cell.clone()))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.series
            .get_or_create_histogram(&key.to_retained(), |cell| Histogram::from_arc(cell.clone()))
    }
}
