//! What `fanlog run` is to do, as plain data that has been checked. Nothing here starts anything.

pub(crate) mod declared;
pub(crate) mod file;
pub(crate) mod kcl;
pub(crate) mod processor;
mod program;
pub(crate) mod reach;
mod secrets;
mod settings;
pub(crate) mod values;

use std::collections::BTreeMap;
use std::path::Path;

use declared::Declared;
use fanlog_storage::CursorName;
use file::File;
use kcl::Application;
use processor::{ProcessorConfig, ProcessorTable};
use secrets::Named;
use serde::de::IgnoredAny;
pub(crate) use settings::{LogFormat, Settings};
use toml::Spanned;
use values::UserPath;

use crate::outcome::Outcome;
use crate::server::Access;

#[derive(Debug, Default)]
pub(crate) struct Config {
    pub settings: Settings,
    pub processors: Vec<ProcessorConfig>,
    pub cursors: Vec<Declared>,
    /// Set if it has tokens.
    pub access: Option<Access>,
    /// The variables that its tokens and processors name.
    pub named: Named,
    /// Set if KCL's properties gave one of the processors.
    pub application: Option<Application>,
}

/// Where each processor's keys are in the file.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct KeyLines {
    processor: BTreeMap<CursorName, BTreeMap<Spanned<String>, IgnoredAny>>,
}

/// A file's settings, with its tables unchecked.
pub(crate) fn read_settings(path: &Path) -> Outcome<Settings> {
    settings_of(&File::read(path)?)
}

fn settings_of(file: &File<'_>) -> Outcome<Settings> {
    let mut settings: Settings = file.parse()?;
    let Settings { data_dir, token_file, tls_cert_file, tls_key_file, .. } = &mut settings;
    for path in [data_dir, token_file, tls_cert_file, tls_key_file].into_iter().flatten() {
        let found = UserPath(path.clone()).within(file.base());
        *path = found.map_err(|why| format!("{:?}: {why}", file.path))?;
    }
    Ok(settings)
}

impl Config {
    /// `flags` win over the file.
    pub fn load(path: Option<&Path>, flags: Settings) -> Outcome<Self> {
        let Some(path) = path else { return Ok(Self { settings: flags, ..Self::default() }) };
        let file = File::read(path)?;
        let (mut settings, lines, base) =
            (settings_of(&file)?, file.parse::<KeyLines>()?, file.base());
        let check = |(name, table): (Spanned<CursorName>, ProcessorTable)| {
            table.check(name.get_ref().clone(), base).map_err(|(key, why)| {
                let keys = lines.processor.get(name.get_ref());
                let place = keys.and_then(|keys| keys.keys().find(|it| it.get_ref() == key));
                let offset = place.map_or(name.span(), Spanned::span).start;
                file.at(offset, &format!("processor {}: {why}", name.get_ref()))
            })
        };
        let processors = std::mem::take(&mut settings.processor).into_iter().map(check);
        let mut config =
            Self { processors: processors.collect::<Result<_, _>>()?, ..Self::default() };
        for (name, table) in std::mem::take(&mut settings.cursor) {
            let cursor = match config.processors.iter().any(|it| it.name == *name.get_ref()) {
                true => Err("a processor has this name; put these keys in its table".into()),
                false => table.check(name.get_ref().clone()),
            };
            let at = |why| file.at(name.span().start, &format!("cursor {}: {why}", name.get_ref()));
            config.cursors.push(cursor.map_err(at)?);
        }
        for (name, table) in std::mem::take(&mut settings.token) {
            let access = config.access.take().unwrap_or_default();
            let access = table.add_to(access, name.get_ref(), base, &mut config.named);
            let at = |why| file.at(name.span().start, &format!("token {}: {why}", name.get_ref()));
            config.access = Some(access.map_err(at)?);
        }
        config.processors.iter().for_each(|processor| config.named.add(&processor.named));
        Ok(Self { settings: flags.or(settings), ..config })
    }

    /// Adds a KCL application, whose properties fill what is still unset.
    pub fn add_kcl(&mut self, path: &Path) -> Outcome {
        let (mut properties, processor, application) = kcl::load(path)?;
        let (name, names) = (&processor.name, self.processors.iter().map(|it| &it.name));
        if names.chain(self.cursors.iter().map(|it| &it.name)).any(|it| it == name) {
            return Err(
                format!("{path:?} and the configuration both define processor {name}").into()
            );
        }
        self.processors.push(processor);
        self.application = Some(application);
        if self.settings.consumer()?.is_some() {
            (properties.consumer_name, properties.consumer_arn) = (None, None);
        }
        self.settings = std::mem::take(&mut self.settings).or(properties);
        Ok(())
    }
}
