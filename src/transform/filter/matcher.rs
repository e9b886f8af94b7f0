//! Judging a record by all patterns at once. Fields that no pattern names are only skipped.
//!
//! Each alternative has a bit. A part of the record gives the bits of those that it does not
//! rule out: an object has those that all its fields have, and an array those of any element.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::Filter;
use super::pattern::{Alternative, Condition, DATA, KEY};
use super::rule::Leaf;
use super::skim::Skim;

type Bits = u128;

/// Each level takes stack, so an array within this many others counts as empty.
const MAX_ARRAYS: u32 = 32;

/// With no patterns it admits everything.
#[derive(Debug, Default)]
pub(in crate::transform) struct Matcher(Vec<Tree>);

/// As many alternatives as there are bits.
#[derive(Debug, Default)]
struct Tree {
    all: Bits,
    /// Those that say something of the data, which must then be JSON.
    on_data: Bits,
    data: Field,
    key: Field,
}

#[derive(Debug, Default)]
struct Field {
    conditions: Vec<(Bits, Arc<Condition>)>,
    fields: BTreeMap<Box<[u8]>, Field>,
}

impl Matcher {
    pub fn new(filters: &[Filter]) -> Self {
        let alternatives = Vec::from_iter(filters.iter().flat_map(|it| it.alternatives.iter()));
        Self(alternatives.chunks(Bits::BITS as usize).map(Tree::new).collect())
    }

    /// Each tree goes through a record once.
    pub fn weight(&self) -> usize {
        self.0.len()
    }

    pub fn admits(&self, key: Option<&str>, data: &[u8]) -> bool {
        self.0.is_empty() || self.0.iter().any(|tree| tree.admits(key, data))
    }
}

impl Tree {
    fn new(alternatives: &[&Alternative]) -> Self {
        let mut tree = Self::default();
        for (number, alternative) in alternatives.iter().enumerate() {
            let bit = 1 << number;
            tree.all |= bit;
            for condition in alternative.iter() {
                tree.on_data |= if condition.path[0] == DATA { bit } else { 0 };
                let top = if condition.path[0] == KEY { &mut tree.key } else { &mut tree.data };
                let names = condition.path[1..].iter().map(|name| name.as_bytes().into());
                let field = names.fold(top, |it, name| it.fields.entry(name).or_default());
                match field.conditions.iter_mut().find(|it| Arc::ptr_eq(&it.1, condition)) {
                    Some((bits, _)) => *bits |= bit,
                    None => field.conditions.push((bit, condition.clone())),
                }
            }
        }
        tree
    }

    fn admits(&self, key: Option<&str>, data: &[u8]) -> bool {
        let left = self.all & self.key.own_bits(key.map(|it| Leaf::Text(it.into())).as_ref());
        if left & !self.on_data != 0 || left == 0 {
            return left != 0;
        }
        let json = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii_start();
        // What is passed over need not be checked, since it would be if it were not JSON too.
        matches!(json.first(), Some(b'{' | b'['))
            && self.data.bits_of(&mut Skim(json), 0).is_some_and(|bits| bits & left != 0)
            && serde_json::from_slice::<IgnoredAny>(json).is_ok()
    }
}

/// What was found at a field: a leaf decides its own conditions, and an array its fields' too.
#[derive(Clone, Copy)]
enum Found {
    Leaf(Bits),
    Array(Bits),
}

/// The fields that one array element, or the whole record, has outside any further array.
struct Scope<'a> {
    found: Vec<(&'a Field, Found)>,
    arrays: u32,
}

impl Field {
    fn own_bits(&self, leaf: Option<&Leaf<'_>>) -> Bits {
        let failed =
            self.conditions.iter().filter(|(_, it)| !it.rules.iter().any(|it| it.holds(leaf)));
        failed.fold(Bits::MAX, |left, (bits, _)| left & !bits)
    }

    fn bits_of(&self, json: &mut Skim<'_>, arrays: u32) -> Option<Bits> {
        let mut scope = Scope { found: Vec::new(), arrays };
        scope.read(self, json)?;
        Some(scope.bits(self))
    }
}

impl<'a> Scope<'a> {
    fn read(&mut self, field: &'a Field, json: &mut Skim<'_>) -> Option<()> {
        let found = match json.peek()? {
            b'{' => return self.read_fields(field, json),
            b'[' if self.arrays == MAX_ARRAYS => return json.skip(),
            b'[' => {
                // An empty array counts as missing.
                let mut any = None;
                while json.has_more()? {
                    *any.get_or_insert(0) |= field.bits_of(json, self.arrays + 1)?;
                }
                any.map(Found::Array)
            }
            _ => Some(Found::Leaf(field.own_bits(Some(&json.leaf()?)))),
        };
        // Of a field that comes twice, the last counts.
        self.found.retain(|(other, _)| !std::ptr::eq(*other, field));
        self.found.extend(found.map(|found| (field, found)));
        Some(())
    }

    fn read_fields(&mut self, parent: &'a Field, json: &mut Skim<'_>) -> Option<()> {
        while json.has_more()? {
            // A name with dots stands for the fields within fields that it spells.
            let name = json.name()?;
            match name.split(|&byte| byte == b'.').try_fold(parent, |it, name| it.fields.get(name))
            {
                Some(field) => self.read(field, json)?,
                None => json.skip()?,
            }
        }
        Some(())
    }

    fn bits(&self, field: &Field) -> Bits {
        let own = match self.found.iter().find(|(it, _)| std::ptr::eq(*it, field)) {
            Some((_, Found::Array(bits))) => return *bits,
            Some((_, Found::Leaf(bits))) => *bits,
            None => field.own_bits(None),
        };
        field.fields.values().fold(own, |left, inner| left & self.bits(inner))
    }
}
