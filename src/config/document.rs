//! The configuration file, from its text to checked tables.

use std::collections::BTreeMap;
use std::path::Path;

use fanlog_storage::CursorName;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::declared::{CursorTable, Declared, TokenTable, streams_of_cursor};
use super::effective::{EffectiveConfig, Key, Origin, Section};
use super::file::{File, Tree, retain};
use super::processor::ProcessorConfig;
use super::processor_table::ProcessorTable;
use super::secrets::{EnvRefs, SECRET_KEYS, Text};
use super::settings::{Settings, StreamSettings};
use super::streams::StreamTables;
use crate::kinesis::{StreamRef, check_own_name};
use crate::outcome::Outcome;
use crate::secret::HIDDEN;
use crate::server::Access;
use crate::settings::Table;

#[derive(Default)]
pub(super) struct Document {
    pub settings: Settings,
    pub streams: BTreeMap<String, StreamSettings>,
    pub processors: Vec<ProcessorConfig>,
    pub cursors: Vec<Declared>,
    /// Set if it has tokens.
    pub access: Option<Access>,
    /// The variables that its tokens, its processors and its other secrets name.
    pub env_refs: EnvRefs,
    pub warnings: Vec<String>,
    /// Its tables.
    pub effective: EffectiveConfig,
}

fn section(kind: &str, name: &str) -> Option<Section> {
    match kind {
        "streams" => Some(Section::Stream(name.into())),
        "processor" => Some(Section::Processor(name.into())),
        "cursor" => Some(Section::Cursor(name.into())),
        "token" => Some(Section::Token(name.into())),
        _ => None,
    }
}

/// A value as it was typed, less its layout.
fn spell(value: &DeValue<'_>, is_inside: bool) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        DeValue::String(text) if is_inside => format!("{text:?}"),
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        DeValue::Array(items) => {
            format!("[{}]", list(items.iter().map(|it| spell(it.get_ref(), true)).collect()))
        }
        DeValue::Table(table) => {
            format!(
                "{{{}}}",
                list(
                    table
                        .iter()
                        .map(|(key, it)| format!(
                            "{key:?} = {}",
                            spell(it.get_ref(), true),
                            key = key.get_ref()
                        ))
                        .collect()
                )
            )
        }
    }
}

/// What may be shown of a key's value, which its declared type decides. A value that only names a
/// variable is no secret.
fn redact(section: &Section, key: &str, typed: &str) -> String {
    let variable = typed.trim_start_matches("Bearer ").strip_prefix("${");
    let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    if variable.and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name) {
        return typed.into();
    }
    let shown = match section {
        Section::Top | Section::Stream(_) => {
            Settings::default().slot(&key.replace('-', "_")).map(|it| it.redact(typed))
        }
        Section::Processor(_) => ProcessorTable::new().slots(key).pop().map(|it| it.redact(typed)),
        Section::Cursor(_) => CursorTable::default().slot(key).map(|it| it.redact(typed)),
        Section::Token(_) => TokenTable::default().slot(key).map(|it| it.redact(typed)),
    };
    shown.unwrap_or_else(|| HIDDEN.into())
}

/// Lists each table's keys as they were typed, and gives where they are in the file.
fn list(tree: &Tree<'_>, effective: &mut EffectiveConfig) -> BTreeMap<Key, usize> {
    let mut offsets = BTreeMap::new();
    for (kind, tables) in tree.get_ref() {
        for (name, table) in tables.get_ref().as_table().into_iter().flatten() {
            let Some(section) = section(kind.get_ref(), name.get_ref()) else { continue };
            for (key, value) in table.get_ref().as_table().into_iter().flatten() {
                offsets.insert(Key(section.clone(), key.get_ref().to_string()), key.span().start);
                let mut add = |name, value| {
                    let (listed, typed) = (Key(section.clone(), name), spell(value, false));
                    let shown = redact(&section, key.get_ref(), &typed);
                    effective.add(listed.clone(), &shown, Origin::File);
                    effective.tie(&listed, typed);
                };
                match value.get_ref() {
                    DeValue::Table(inner) => inner
                        .iter()
                        .for_each(|(name, it)| add(format!("{key}.{name}"), it.get_ref())),
                    value => add(key.to_string(), value),
                }
            }
        }
    }
    offsets
}

/// Puts the variables in, and gives those that each table names.
fn expand(file: &File<'_>, tree: &mut Tree<'_>) -> Outcome<BTreeMap<Section, EnvRefs>> {
    let mut env_refs = BTreeMap::<_, EnvRefs>::new();
    for (kind, value) in tree.get_mut().iter_mut() {
        let kind = kind.get_ref();
        let DeValue::Table(tables) = value.get_mut() else {
            expand_setting(file, kind, value, env_refs.entry(Section::Top).or_default())?;
            continue;
        };
        for (name, table) in tables.iter_mut() {
            let DeValue::Table(table) = table.get_mut() else { continue };
            let section = section(kind, name.get_ref()).filter(|_| kind != "streams");
            let names = env_refs.entry(section.clone().unwrap_or(Section::Top)).or_default();
            for (key, value) in table.iter_mut() {
                let key = key.get_ref();
                match section {
                    Some(_) => file.expand(key, value, Text::of(key), names)?,
                    None => expand_setting(file, key, value, names)?,
                }
            }
        }
    }
    Ok(env_refs)
}

/// A child may well need the stream's name, but none needs fanlog's own secrets.
fn expand_setting(
    file: &File<'_>,
    key: &str,
    value: &mut Spanned<DeValue<'_>>,
    secrets: &mut EnvRefs,
) -> Result<(), String> {
    match SECRET_KEYS.contains(&key.replace('-', "_").as_str()) {
        true => file.expand(key, value, Text::Plain, secrets),
        false => file.expand(key, value, Text::Plain, &mut EnvRefs::default()),
    }
}

/// The top-level settings, whose keys can have dashes as their flags do.
fn settings_of(file: &File<'_>, tree: &Tree<'_>) -> Outcome<Settings> {
    let mut settings = Settings::default();
    let known = [&settings.keys()[..], &["streams", "processor", "cursor", "token"]].concat();
    for entry in tree.get_ref().iter().filter(|(key, _)| section(key.get_ref(), "").is_none()) {
        let slot = settings.slot(&entry.0.get_ref().replace('-', "_"));
        file.read_value(entry, Vec::from_iter(slot), &known)?;
    }
    Ok(settings)
}

/// The `[streams.NAME]` tables, whose keys are the top level's for a stream.
fn streams_of(file: &File<'_>, tree: &Tree<'_>) -> Outcome<BTreeMap<String, StreamSettings>> {
    let mut streams = BTreeMap::new();
    for (name, (offset, typed)) in file.tables::<String>(tree, "streams")? {
        let mut settings = Settings::default();
        let known = settings.stream.keys();
        for entry in typed {
            let key = entry.0.get_ref().replace('-', "_");
            if settings.host.keys().contains(&key.as_str()) {
                let why =
                    format!("{key} is for all streams together; put it above the first table");
                return Err(file.at(entry.0.span().start, &why).into());
            }
            file.read_value(entry, Vec::from_iter(settings.stream.slot(&key)), &known)?;
        }
        let stream = StreamRef::parse(settings.stream.name.as_deref().unwrap_or(&name));
        check_own_name(&name).and(stream).map_err(|why| file.at(offset, &why.to_string()))?;
        streams.insert(name, settings.stream);
    }
    Ok(streams)
}

fn processor_table(file: &File<'_>, typed: &DeTable<'_>) -> Outcome<ProcessorTable> {
    let mut table = ProcessorTable::new();
    let known = table.keys();
    for entry in typed {
        file.read_value(entry, table.slots(entry.0.get_ref()), &known)?;
    }
    Ok(table)
}

/// `given` with a file's settings for what is unset, and the file's streams. Its other tables are left
/// out, since only `run` has their variables.
pub(crate) fn read_settings(path: &Path, given: Settings) -> Outcome<(Settings, StreamTables)> {
    let file = File::read(path)?;
    let mut tree = file.tree()?;
    retain(&mut tree, |kind| kind == "streams" || section(kind, "").is_none());
    layer(&file, tree, given)
}

/// The same with only what says where the logs are, even from a file that a reload has refused, so
/// that status can say why.
pub(crate) fn read_directories(path: &Path, given: Settings) -> Outcome<(Settings, StreamTables)> {
    let file = File::read(path)?;
    let mut tree = file.tree_of("data_dir")?;
    let mut streams = file.salvage("streams");
    for (_, tables) in streams.get_mut().iter_mut() {
        let DeValue::Table(tables) = tables.get_mut() else { continue };
        for (_, table) in tables.iter_mut() {
            let DeValue::Table(table) = table.get_mut() else { continue };
            let is_kept = |key: &str| ["data_dir", "data-dir", "stream", "region"].contains(&key);
            *table =
                std::mem::take(table).into_iter().filter(|it| is_kept(it.0.get_ref())).collect();
        }
    }
    tree.get_mut().extend(streams.into_inner());
    layer(&file, tree, given)
}

fn layer(
    file: &File<'_>,
    mut tree: Tree<'_>,
    given: Settings,
) -> Outcome<(Settings, StreamTables)> {
    expand(file, &mut tree)?;
    let (mut settings, streams) = (given.or(settings_of(file, &tree)?), streams_of(file, &tree)?);
    // To a command, --stream says which of them is meant.
    settings.stream.name.take_if(|_| !streams.is_empty());
    let tables = StreamTables::new(streams, &settings)?;
    Ok((settings, tables))
}

impl Document {
    pub fn read(path: &Path) -> Outcome<Self> {
        let file = File::read(path)?;
        let mut tree = file.tree()?;
        let mut document = Self::default();
        let offsets = list(&tree, &mut document.effective);
        let mut env_refs = expand(&file, &mut tree)?;
        document.settings = settings_of(&file, &tree)?;
        document.streams = streams_of(&file, &tree)?;
        let known = Vec::from_iter(document.streams.keys().cloned());
        document.env_refs = env_refs.remove(&Section::Top).unwrap_or_default();

        for (name, (offset, typed)) in file.tables::<CursorName>(&tree, "processor")? {
            let section = Section::Processor(name.to_string());
            let table = processor_table(&file, typed)?;
            let common = &table.common;
            let streams =
                streams_of_cursor(common.streams.clone(), common.from_shard.as_ref(), &known);
            let checked = table.check(name.clone(), file.base()).and_then(|processor| {
                Ok(ProcessorConfig {
                    streams: streams.map_err(|why| ("streams", why))?,
                    ..processor
                })
            });
            let mut processor = checked.map_err(|(key, why)| {
                let of_key = offsets.get(&Key(section.clone(), key.into()));
                file.at(of_key.copied().unwrap_or(offset), &format!("processor {name}: {why}"))
            })?;
            processor.env_refs = env_refs.remove(&section).unwrap_or_default();
            processor.list(&mut document.effective, Origin::File);
            document.env_refs.add(&processor.env_refs);
            document.processors.push(processor);
        }
        for (name, (offset, typed)) in file.tables::<CursorName>(&tree, "cursor")? {
            let table: CursorTable = file.read_table(typed)?;
            let cursor = match document.processors.iter().any(|processor| processor.name == name) {
                true => Err("a processor has this name; put these keys in its table".into()),
                false => table.check(name.clone(), &known),
            };
            let cursor = cursor.map_err(|why| file.at(offset, &format!("cursor {name}: {why}")))?;
            document.cursors.push(cursor);
            let from = Key(Section::Cursor(name.to_string()), "from".into());
            document.effective.add(from, "oldest", Origin::Default);
        }
        for (name, (offset, typed)) in file.tables::<String>(&tree, "token")? {
            let table: TokenTable = file.read_table(typed)?;
            let access = document.access.take().unwrap_or_default();
            let added = table.add_to(access, &name, (file.base(), &known), &mut document.warnings);
            let (access, token) =
                added.map_err(|why| file.at(offset, &format!("token {name}: {why}")))?;
            let section = Section::Token(name);
            document.env_refs.add(&env_refs.remove(&section).unwrap_or_default());
            document.effective.tie(&Key(section, "file".into()), token);
            document.access = Some(access);
        }
        Ok(document)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_and_a_variable_is_only_named() {
        for (key, value, expected) in [
            ("headers", "Bearer ${TOKEN}", "Bearer ${TOKEN}"),
            ("headers", "Bearer s3cret", HIDDEN),
            ("env", "s3cret@${HOST}", HIDDEN),
            ("env", "${KEY:-s3cret}", HIDDEN),
            ("webhook", "https://me:s3cret@hooks.test:8/s3cret?a=s3cret", "https://hooks.test:8/…"),
            ("webhook", "${BASE}/s3cret", "${BASE}/…"),
            ("max_attempts", "5", "5"),
        ] {
            assert_eq!(redact(&Section::Processor("p".into()), key, value), expected);
        }
    }
}
