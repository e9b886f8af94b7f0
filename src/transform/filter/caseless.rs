//! Text that matches in any case.
//!
//! As in AWS's engine, each letter of the pattern stands for its lower and its upper case. Those can
//! be several letters, as `SS` is for `ß`, so lowering both texts would not do.

/// The part of a record's text that has to match.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Whole,
    Start,
    End,
}

#[derive(Debug)]
pub(super) struct Caseless {
    letters: Vec<Letter>,
    part: Part,
}

#[derive(Debug)]
struct Letter {
    lower: String,
    upper: String,
}

impl Letter {
    fn is(&self, letter: char) -> bool {
        letter.to_lowercase().eq(self.lower.chars())
    }

    fn strip_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        let stripped = text.strip_prefix(&self.lower).or_else(|| text.strip_prefix(&self.upper));
        stripped.or_else(|| text.strip_prefix(|letter| self.is(letter)))
    }

    fn strip_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let stripped = text.strip_suffix(&self.lower).or_else(|| text.strip_suffix(&self.upper));
        stripped.or_else(|| text.strip_suffix(|letter| self.is(letter)))
    }
}

impl Caseless {
    pub fn new(text: &str, part: Part) -> Self {
        let letter = |letter: char| Letter {
            lower: letter.to_lowercase().collect(),
            upper: letter.to_uppercase().collect(),
        };
        Self { letters: text.chars().map(letter).collect(), part }
    }

    pub fn matches(&self, text: &str) -> bool {
        let mut letters = self.letters.iter();
        match self.part {
            Part::Whole => letters.try_fold(text, |rest, it| it.strip_start(rest)) == Some(""),
            Part::Start => letters.try_fold(text, |rest, it| it.strip_start(rest)).is_some(),
            Part::End => letters.try_rfold(text, |rest, it| it.strip_end(rest)).is_some(),
        }
    }
}
