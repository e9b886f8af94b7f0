//! A data directory in a form that is small, and that git keeps: each file without the zeros at its
//! end, and a list of all paths with their true lengths.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::super::snapshot;

const LIST: &str = "lengths.json";

/// A directory has no length.
type Lengths = BTreeMap<PathBuf, Option<u64>>;

pub fn freeze(dir: &Path, into: &Path) {
    let mut lengths = Lengths::new();
    for path in snapshot(dir).into_keys() {
        let name = path.strip_prefix(dir).unwrap();
        let bytes = path.is_file().then(|| fs::read(&path).unwrap());
        lengths.insert(name.into(), bytes.as_ref().map(|bytes| bytes.len() as u64));
        let bytes = bytes.unwrap_or_default();
        if let Some(last) = bytes.iter().rposition(|&byte| byte != 0) {
            fs::create_dir_all(into.join(name).parent().unwrap()).unwrap();
            fs::write(into.join(name), &bytes[..=last]).unwrap();
        }
    }
    write_json(&into.join(LIST), &lengths);
}

/// Makes `dir` what it was, byte for byte.
pub fn thaw(from: &Path, dir: &Path) {
    let lengths: Lengths = serde_json::from_slice(&fs::read(from.join(LIST)).unwrap()).unwrap();
    fs::create_dir(dir).unwrap();
    for (name, length) in lengths {
        let Some(length) = length else {
            fs::create_dir(dir.join(name)).unwrap();
            continue;
        };
        let mut file = fs::File::create(dir.join(&name)).unwrap();
        if let Ok(mut kept) = fs::File::open(from.join(name)) {
            std::io::copy(&mut kept, &mut file).unwrap();
        }
        file.set_len(length).unwrap();
    }
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) {
    fs::write(path, serde_json::to_string_pretty(value).unwrap() + "\n").unwrap();
}
