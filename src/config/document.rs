//! The configuration file, from its text to checked tables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::de::DeValue;

use super::Settings;
use super::declared::Declared;
use super::effective::{EffectiveConfig, Key, Origin, Section};
use super::file::{File, Tree, retain};
use super::processor::ProcessorConfig;
use super::secrets::{EnvRefs, SECRET_KEYS, Text};
use super::values::UserPath;
use crate::outcome::Outcome;
use crate::server::Access;

#[derive(Default)]
pub(super) struct Document {
    /// Its tables are taken out.
    pub settings: Settings,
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

/// Lists each table's keys as they were typed, and gives where they are in the file.
fn list(tree: &Tree<'_>, effective: &mut EffectiveConfig) -> BTreeMap<Key, usize> {
    let mut offsets = BTreeMap::new();
    for (kind, tables) in tree.get_ref() {
        for (name, table) in tables.get_ref().as_table().into_iter().flatten() {
            let Some(section) = section(kind.get_ref(), name.get_ref()) else { continue };
            for (key, value) in table.get_ref().as_table().into_iter().flatten() {
                offsets.insert(Key(section.clone(), key.get_ref().to_string()), key.span().start);
                let mut add = |key, value| {
                    effective.add(Key(section.clone(), key), &spell(value, false), Origin::File)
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
fn settings_of(
    file: &File<'_>,
    mut tree: Tree<'_>,
) -> Outcome<(Settings, BTreeMap<Section, EnvRefs>)> {
    let mut env_refs = BTreeMap::<_, EnvRefs>::new();
    for (kind, value) in tree.get_mut().iter_mut() {
        let key = kind.get_ref();
        let DeValue::Table(tables) = value.get_mut() else {
            // A child may well need the stream's name, but none needs fanlog's own secrets.
            let is_secret = SECRET_KEYS.contains(&key.replace('-', "_").as_str());
            let mut public = EnvRefs::default();
            let names =
                if is_secret { env_refs.entry(Section::Top).or_default() } else { &mut public };
            file.expand(key, value, Text::Plain, names)?;
            continue;
        };
        for (name, table) in tables.iter_mut() {
            let names =
                env_refs.entry(section(key, name.get_ref()).unwrap_or(Section::Top)).or_default();
            let DeValue::Table(table) = table.get_mut() else { continue };
            for (key, value) in table.iter_mut() {
                file.expand(key.get_ref(), value, Text::of(key.get_ref()), names)?;
            }
        }
    }
    let mut settings: Settings = file.parse(tree)?;
    let Settings { data_dir, token_file, tls_cert_file, tls_key_file, .. } = &mut settings;
    for path in [data_dir, token_file, tls_cert_file, tls_key_file].into_iter().flatten() {
        let found = UserPath(path.clone()).within(file.base());
        *path = found.map_err(|why| format!("{:?}: {why}", file.path))?;
    }
    Ok((settings, env_refs))
}

/// A file's settings. Its tables are left out, since only `run` has their variables.
pub(crate) fn read_settings(path: &Path) -> Outcome<Settings> {
    let file = File::read(path)?;
    let mut tree = file.tree()?;
    retain(&mut tree, |kind| section(kind, "").is_none());
    Ok(settings_of(&file, tree)?.0)
}

/// Even from a file that a reload has refused, so that status can say why.
pub(crate) fn read_data_dir(path: &Path) -> Outcome<Option<PathBuf>> {
    let file = File::read(path)?;
    Ok(settings_of(&file, file.tree_of("data_dir")?)?.0.data_dir)
}

impl Document {
    pub fn read(path: &Path) -> Outcome<Self> {
        let (file, mut it) = (File::read(path)?, Self::default());
        let (tree, base) = (file.tree()?, file.base());
        let offsets = list(&tree, &mut it.effective);
        let mut env_refs;
        (it.settings, env_refs) = settings_of(&file, tree)?;
        it.env_refs = env_refs.remove(&Section::Top).unwrap_or_default();
        for (name, table) in std::mem::take(&mut it.settings.processor) {
            let section = Section::Processor(name.to_string());
            let mut processor =
                table.check(name.get_ref().clone(), base).map_err(|(key, why)| {
                    let offset = offsets
                        .get(&Key(section.clone(), key.into()))
                        .copied()
                        .unwrap_or(name.span().start);
                    file.at(offset, &format!("processor {name}: {why}"))
                })?;
            processor.env_refs = env_refs.remove(&section).unwrap_or_default();
            processor.list(&mut it.effective, Origin::Default);
            it.env_refs.add(&processor.env_refs);
            it.processors.push(processor);
        }
        for (name, table) in std::mem::take(&mut it.settings.cursor) {
            let cursor = match it.processors.iter().any(|it| it.name == *name.get_ref()) {
                true => Err("a processor has this name; put these keys in its table".into()),
                false => table.check(name.get_ref().clone()),
            };
            it.cursors.push(
                cursor
                    .map_err(|why| file.at(name.span().start, &format!("cursor {name}: {why}")))?,
            );
            it.effective.add(
                Key(Section::Cursor(name.to_string()), "from".into()),
                "oldest",
                Origin::Default,
            );
        }
        for (name, table) in std::mem::take(&mut it.settings.token) {
            let (access, section) =
                (it.access.take().unwrap_or_default(), Section::Token(name.to_string()));
            let added = table.add_to(access, name.get_ref(), base, &mut it.warnings);
            let (access, token) =
                added.map_err(|why| file.at(name.span().start, &format!("token {name}: {why}")))?;
            it.env_refs.add(&env_refs.remove(&section).unwrap_or_default());
            it.effective.tie(&Key(section, "file".into()), token);
            it.access = Some(access);
        }
        Ok(it)
    }
}
