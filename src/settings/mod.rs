//! Declaring settings. A setting is one line in a [`settings!`] table, and its flag, its `FANLOG_*`
//! variable, its key in the file, its line in `fanlog check` and its merging all follow from that.
//!
//! | Table | In |
//! |---|---|
//! | The process's, and a stream's | `config/settings.rs` |
//! | Those of every processor | `config/processor_table.rs` |
//! | A handler's own | Beside the handler |

mod table;
mod value;
pub(crate) mod values;

pub(crate) use table::{Declaration, Field, FieldMut, Mistake, Table, mistake, settings};
pub(crate) use value::{Slot, Value, as_text};
