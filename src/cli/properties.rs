//! The properties file of KCL's MultiLang daemon, read as settings and one processor.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use java_properties::{LineContent, PropertiesIter};

use super::Outcome;
use super::config::{Settings, read_text};
use super::processors::{Checked, Table};
use super::values::{Choice, Span, Start, Time, keyword};
use crate::{Mode, StartFrom, text};

/// KCL's own default.
const BATCH_RECORDS: usize = 10_000;

struct Properties<'a> {
    path: &'a Path,
    /// Each key as typed, its value and its line, by the key in lower case.
    entries: BTreeMap<String, (String, String, usize)>,
    /// The line of each key that has been taken.
    lines: BTreeMap<&'static str, usize>,
    /// The keys that were looked for in vain.
    absent: Vec<&'static str>,
}

impl Properties<'_> {
    fn mistake(
        &self,
        key: &str,
        why: impl std::fmt::Display,
    ) -> Box<dyn std::error::Error + Send + Sync> {
        let line = self.lines.get(key).map(|line| format!(", line {line}")).unwrap_or_default();
        format!("{:?}{line}: {key}: {why}", self.path).into()
    }

    fn take<T: FromStr<Err: std::fmt::Display>>(
        &mut self,
        key: &'static str,
    ) -> Outcome<Option<T>> {
        let Some((_, value, line)) = self.entries.remove(&key.to_lowercase()) else {
            self.absent.push(key);
            return Ok(None);
        };
        self.lines.insert(key, line);
        let value = Some(value.trim()).filter(|value| !value.is_empty());
        value.map(str::parse).transpose().map_err(|why| self.mistake(key, why))
    }

    fn require<T: FromStr<Err: std::fmt::Display>>(&mut self, key: &'static str) -> Outcome<T> {
        self.take(key)?.ok_or_else(|| {
            let typed = text::nearest(key, self.entries.values().map(|(typed, ..)| typed));
            let typed = typed.map(|it| format!("; is {} a slip for it?", text::printable(it)));
            self.mistake(key, format_args!("it must be set{}", typed.unwrap_or_default()))
        })
    }

    fn start(&mut self) -> Outcome<Start> {
        const KEY: &str = "initialPositionInStream";
        let (word, time) =
            (self.take::<String>(KEY)?, self.take::<Time>("initialPositionInStreamExtended")?);
        Ok(Start(match (word.as_deref().map(keyword).as_deref(), time) {
            (_, Some(time)) => StartFrom::Time(time.0),
            (None | Some("latest"), None) => StartFrom::Latest,
            (Some("trim-horizon"), None) => StartFrom::TrimHorizon,
            _ => {
                return Err(self.mistake(
                    KEY,
                    "use TRIM_HORIZON or LATEST, or set initialPositionInStreamExtended",
                ));
            }
        }))
    }

    fn mode(&mut self) -> Outcome<Option<Choice<Mode>>> {
        const KEY: &str = "retrievalMode";
        // As in KCL, so that moving brings no consumer that was not paid for before.
        let polls = ["maxrecords", "idletimebetweenreadsinmillis"]
            .iter()
            .any(|key| self.entries.contains_key(*key));
        match self.take::<String>(KEY)?.as_deref().map(keyword).as_deref() {
            None | Some("default") => Ok(polls.then_some(Choice(Mode::Polling))),
            Some("fanout" | "fan-out") => Ok(Some(Choice(Mode::FanOut))),
            Some("polling") => Ok(Some(Choice(Mode::Polling))),
            _ => Err(self.mistake(KEY, "use FANOUT or POLLING")),
        }
    }
}

/// Also logs which keys have no meaning here.
pub(super) fn load(path: &Path) -> Outcome<(Settings, Checked)> {
    let mut file =
        Properties { path, entries: BTreeMap::new(), lines: BTreeMap::new(), absent: Vec::new() };
    // The parser reads Latin-1, as Java does, so all else is given to it as escapes.
    let escape = |unit| {
        u8::try_from(unit)
            .ok()
            .filter(u8::is_ascii)
            .map_or(format!("\\u{unit:04x}"), |it| char::from(it).into())
    };
    let escaped: String = read_text(path)?.encode_utf16().map(escape).collect();
    for line in PropertiesIter::new(escaped.as_bytes()) {
        let line =
            line.map_err(|error| format!("{path:?}: {}", text::printable(&error.to_string())))?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            file.entries.insert(key.to_lowercase(), (key, value, number));
        }
    }

    let mut settings = Settings::default();
    let (name, arn) = (file.take("streamName")?, file.take("streamArn")?);
    settings.stream = arn.or(name);
    (settings.region, settings.endpoint_url) =
        (file.take("regionName")?, file.take("kinesisEndpoint")?);
    (settings.from, settings.mode) = (Some(file.start()?), file.mode()?);

    let mut table = Table::default();
    table.kcl = Some(
        file.require::<String>("executableName")?.split_whitespace().map(Into::into).collect(),
    );
    table.max_batch_records = Some(file.take("maxRecords")?.unwrap_or(BATCH_RECORDS));
    // The daemon waits for ever unless told, and a handler written for it may count on that.
    table.timeout = Some(Span(Duration::from_secs(file.take("timeoutInSeconds")?.unwrap_or(900))));
    table.shutdown_grace =
        file.take("shutdownGraceMillis")?.map(|millis| Span(Duration::from_millis(millis)));
    let checked =
        table.check(file.require("applicationName")?, path.parent().unwrap_or(Path::new("")));
    let checked = checked.map_err(|(ours, why)| {
        let theirs = match ours {
            "max_batch_records" => "maxRecords",
            "timeout" => "timeoutInSeconds",
            "shutdown_grace" => "shutdownGraceMillis",
            _ => "executableName",
        };
        file.mistake(theirs, why.replacen(ours, "it", 1))
    })?;

    for (key, _, line) in file.entries.values() {
        if let Some(meant) = text::nearest(key, &file.absent) {
            let key = text::printable(key);
            tracing::warn!("{path:?}, line {line}: {key} is ignored; did you mean {meant}?");
        }
    }
    let unused: Vec<_> = file.entries.values().map(|(key, ..)| text::printable(key)).collect();
    if !unused.is_empty() {
        tracing::info!("these keys of {path:?} have no meaning here: {}", unused.join(", "));
    }
    Ok((settings, checked))
}
