//! Fitting lists of any length, and text of any kind, on one screen.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use std::num::NonZeroU32;
use std::time::Duration;

use crate::cli::output::{self, Line, Tone, count};
use crate::text::printable;

/// The room there is.
#[derive(Clone, Copy, Debug)]
pub(in crate::cli) struct Size {
    pub width: usize,
    /// `None` if nothing is to be left out.
    pub height: Option<usize>,
}

/// A list, of which the first few items may be all that is shown.
#[derive(Debug)]
pub(super) struct Section {
    /// What its items are, in the plural.
    noun: &'static str,
    heading: Option<Line>,
    items: Vec<Vec<Line>>,
    /// This many get room before any section's others.
    reserved: usize,
    shown: usize,
}

impl Section {
    pub fn new(noun: &'static str, heading: Option<Line>, items: Vec<Vec<Line>>) -> Self {
        Self { noun, heading, items, reserved: 0, shown: 0 }
    }

    /// A table whose first column gives way if it is too wide.
    pub fn table<const N: usize>(
        noun: &'static str,
        header: [&str; N],
        rows: impl Iterator<Item = (Tone, [String; N])>,
        width: usize,
    ) -> Self {
        let (tones, mut rows): (Vec<_>, Vec<_>) = rows.unzip();
        let column =
            |i: usize| rows.iter().map(|row| row[i].width()).fold(header[i].len(), usize::max);
        let room = width.saturating_sub((1..N).map(|i| column(i) + 2).sum()).max(12);
        for name in rows.iter_mut().filter_map(|row| row.first_mut()) {
            *name = clip(name, room);
        }
        let table = output::table(header, rows);
        let lines = [Tone::Heading].into_iter().chain(tones).zip(table.lines());
        let mut lines = lines.map(|(tone, text)| Line::new(tone, &clip(text, width)));
        Self::new(noun, lines.next(), lines.map(|line| vec![line]).collect())
    }

    pub fn reserving(self, reserved: usize) -> Self {
        Self { reserved, ..self }
    }

    /// The rows that it takes with `shown` items.
    fn height(&self, shown: usize) -> usize {
        let frame = 1 + usize::from(self.heading.is_some()) + usize::from(shown < self.items.len());
        if shown == 0 { 0 } else { frame + self.items[..shown].iter().map(Vec::len).sum::<usize>() }
    }

    /// Shows up to `most` items, and takes the rows that they need from `room`.
    fn grow(&mut self, most: usize, room: &mut usize) {
        let available = *room + self.height(self.shown);
        let counts = self.shown..=most.min(self.items.len()).min(available);
        self.shown = counts.rev().find(|&it| self.height(it) <= available).unwrap_or(self.shown);
        *room = available - self.height(self.shown);
    }

    fn into_lines(self) -> impl Iterator<Item = Line> {
        let Self { noun, heading, items, shown, .. } = self;
        let left_out = (items.len() - shown) as u64;
        let more = format!("{noun} not shown: {}; see `fanlog status --all`", count(left_out));
        let more = (left_out > 0).then(|| Line::new(Tone::Faint, &more));
        let items = items.into_iter().take(shown).flatten();
        [Line::new(Tone::Plain, "")].into_iter().chain(heading).chain(items).chain(more)
    }
}

/// Lays out the sections in order. The earlier ones have first claim to the rows, and a last row
/// names those that got none.
pub(super) fn fit<const N: usize>(
    mut sections: [Section; N],
    Size { width, height }: Size,
) -> Vec<Line> {
    let mut share_out = |mut room: usize| {
        sections.iter_mut().for_each(|section| section.shown = 0);
        sections.iter_mut().for_each(|section| section.grow(section.reserved, &mut room));
        sections.iter_mut().for_each(|section| section.grow(usize::MAX, &mut room));
        Vec::from_iter(
            sections.iter().filter(|it| it.shown == 0 && !it.items.is_empty()).map(|it| it.noun),
        )
    };
    let (rows, mut hidden) = (height.unwrap_or(usize::MAX / 2), None);
    if !share_out(rows).is_empty() {
        let text = format!(
            "no room for {}; see `fanlog status --all`",
            share_out(rows.saturating_sub(1)).join(", ")
        );
        hidden = Some(Line::new(Tone::Faint, &clip(&text, width)));
    }
    sections
        .into_iter()
        .filter(|it| it.shown > 0)
        .flat_map(Section::into_lines)
        .chain(hidden)
        .take(rows)
        .collect()
}

/// The longest start of `text` that fits in `width` columns, and the rest.
fn split(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let overflows = |character: char| {
        used += character.width().unwrap_or(0);
        used > width
    };
    text.split_at(text.find(overflows).unwrap_or(text.len()))
}

pub(super) fn clip(text: &str, width: usize) -> String {
    match split(text, width) {
        (all, "") => all.into(),
        _ => format!("{}…", split(text, width.saturating_sub(1)).0),
    }
}

/// Keeps the end, which is where workers' names differ, and never less than their suffix.
pub(in crate::cli) fn clip_start(text: &str, width: usize) -> String {
    let (text, width) = (printable(text), width.max(12));
    let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
    match text.width() <= width {
        true => text,
        false => format!("…{}", ends.find(|end| end.width() < width).unwrap_or_default()),
    }
}

/// Breaks `text` between words, after `label` and then indented as far.
pub(super) fn wrap(label: &str, text: &str, tone: Tone, width: usize) -> Vec<Line> {
    let (text, indent) = (printable(text), label.len());
    let (mut lines, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        // Two columns hold any character, so each round takes some.
        let (fits, over) = split(rest, width.saturating_sub(indent).max(2));
        let is_whole = over.is_empty() || over.starts_with(' ');
        let end = fits.rfind(' ').filter(|_| !is_whole).unwrap_or(fits.len());
        let label = if lines.is_empty() { label } else { "" };
        lines.push(Line::new(tone, &format!("{label:indent$}{}", &rest[..end])));
        rest = rest[end..].trim_start();
    }
    lines
}

/// A lag from here on is pointed out.
const LATE: Duration = Duration::from_secs(60);

pub(super) fn is_late(ms: Option<u64>) -> bool {
    ms.is_some_and(|ms| Duration::from_millis(ms) >= LATE)
}

/// A cursor's state, with what an operator has set.
pub(in crate::cli) fn with_control(state: &str, paused: bool, limit: Option<NonZeroU32>) -> String {
    let limit = limit.map(|it| format!(", {}/s", count(it.get().into()))).unwrap_or_default();
    format!("{}{limit}", if paused { "paused" } else { state })
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn wrapped_text_fits_loses_nothing_and_holds_no_control_character(
            text in "[a-z 漢é\u{1b}\u{9b}\n]{0,120}",
            width in 4usize..90,
        ) {
            let lines = wrap("  ", &text, Tone::Plain, width);
            assert!(lines.iter().all(|line| line.text().width() <= width), "{lines:?}");
            let joined: String = lines.iter().map(Line::text).collect();
            assert!(!joined.contains(char::is_control));
            assert_eq!(joined.replace(' ', ""), printable(&text).replace(' ', ""));
        }

        #[test]
        fn sections_never_take_more_rows_than_there_are(
            lists in proptest::array::uniform3(proptest::collection::vec(1usize..5, 0..30)),
            height in 0usize..60,
        ) {
            let line = Line::new(Tone::Plain, "item");
            let section = |heights: Vec<usize>| {
                let items = heights.into_iter().map(|rows| vec![line.clone(); rows]).collect();
                Section::new("items", Some(line.clone()), items).reserving(2)
            };
            assert!(fit(lists.map(section), Size { width: 80, height: Some(height) }).len() <= height);
        }
    }
}
