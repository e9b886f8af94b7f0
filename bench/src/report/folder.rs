//! The output folder. Each scenario's JSON file is the record of its latest run, and the page and
//! the plots are made anew from all of them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::{Report, markdown, plot};
use crate::outcome::Outcome;
use crate::scenarios::Scenario;

const PAGE: &str = "README.md";

#[derive(Debug)]
pub struct Folder(PathBuf);

impl Folder {
    /// Fails now, and not after a long run, if results could not or should not be saved here.
    pub fn open(path: &Path, smoke: bool) -> Outcome<Self> {
        let writable = std::fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        writable.map_err(|error| format!("cannot write in {path:?}: {error}"))?;
        let folder = Self(path.into());
        if std::fs::read(path.join(PAGE))
            .is_ok_and(|it| !it.starts_with(markdown::TITLE.as_bytes()))
        {
            return Err(format!("{path:?} has a {PAGE} of its own; give another --out").into());
        }
        if folder.reports()?.iter().any(|report| smoke && !report.smoke) {
            return Err(
                format!("{path:?} holds real figures; give a smoke run another --out").into()
            );
        }
        Ok(folder)
    }

    pub(super) fn reports(&self) -> Outcome<Vec<Report>> {
        let read = |scenario| {
            let path = self.0.join(format!("{scenario}.json"));
            let report = match std::fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return None,
                json => json.and_then(|json| Ok(serde_json::from_slice(&json)?)),
            };
            Some(report.map_err(|error| format!("cannot use {path:?}: {error}").into()))
        };
        Scenario::value_variants().iter().filter_map(read).collect()
    }

    pub fn save(&self, report: &Report) -> Outcome {
        let json = serde_json::to_string_pretty(report)? + "\n";
        self.write(&format!("{}.json", report.scenario), Some(json))?;
        let reports = self.reports()?;
        for report in &reports {
            let plot = report.failure.is_none().then(|| plot::scenario(report)).transpose()?;
            self.write(&format!("{}.svg", report.scenario), plot)?;
        }
        let targets = plot::has_targets(&reports).then(|| plot::targets(&reports)).transpose()?;
        self.write("targets.svg", targets)?;
        self.write(PAGE, Some(markdown::page(&reports)))
    }

    /// Replaces a file whole, or removes it.
    fn write(&self, name: &str, text: Option<String>) -> Outcome {
        let (path, draft) = (self.0.join(name), self.0.join(format!("{name}.draft")));
        let written = match text {
            Some(text) => std::fs::write(&draft, text).and_then(|()| std::fs::rename(draft, &path)),
            None if path.exists() => std::fs::remove_file(&path),
            None => Ok(()),
        };
        Ok(written.map_err(|error| format!("cannot write {path:?}: {error}"))?)
    }
}
