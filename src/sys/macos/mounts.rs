//! No process can have mounts of its own, so a function's children cannot each have a `/tmp`.

use std::io;
use std::path::Path;

pub(crate) fn enter_namespace() -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS has no mount namespaces"))
}

pub(crate) fn bind(_from: &Path, _to: &Path) -> io::Result<()> {
    enter_namespace()
}

pub(crate) fn make_read_only(_dir: &Path) -> io::Result<()> {
    enter_namespace()
}
