//! Writing a small file so that a crash leaves the old content or the new.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// The file is whole before it has its name, and its name is durable on return. This blocks.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut draft = tempfile::Builder::new().suffix(".tmp").tempfile_in(dir)?;
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    File::open(dir)?.sync_all()
}
