//! Writing a child's JSON line with nothing around it.

use std::fmt;

use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::handler::child::VERBATIM;

/// Leaves all other events to the format inside.
pub(super) struct Verbatim<Format>(pub Format);

impl<S, N, Format> FormatEvent<S, N> for Verbatim<Format>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    Format: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if event.metadata().target() != VERBATIM {
            return self.0.format_event(context, writer, event);
        }
        let mut written = Ok(());
        event
            .record(&mut |_: &Field, line: &dyn fmt::Debug| written = writeln!(writer, "{line:?}"));
        written
    }
}
