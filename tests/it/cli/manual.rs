//! The manual's references, held against the code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use super::{World, snapshot, source};

fn files(dir: &str, extension: &str) -> Vec<PathBuf> {
    let paths = snapshot(&source(dir)).into_keys();
    paths.filter(|it| it.extension().is_some_and(|it| it == extension)).collect()
}

fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// What each row of the tables in `text` names in its first cell, with its second cell.
fn rows(text: &str) -> BTreeMap<&str, &str> {
    let rows = text.lines().filter_map(|line| line.strip_prefix('|')?.split_once('|'));
    rows.flat_map(|(first, rest)| {
        in_backticks(first).map(move |name| (name, rest.split('|').next().unwrap()))
    })
    .collect()
}

#[test]
fn the_settings_page_has_every_key_and_every_default() {
    let (world, page) = (World::new(1), read_to_string(source("docs/settings.md")).unwrap());
    let sections = Vec::from_iter(page.split("\n## ").skip(1).map(rows));
    for (table, documented) in
        ["", "[processor.p]", "[cursor.c]", "[token.t]"].iter().zip(&sections)
    {
        world.file("fanlog.toml", format!("{table}\nqqqqqqqqqqqq = 1"));
        let refusal = world.start("check --config fanlog.toml").finish().stderr;
        let keys = refusal.trim().split_once("use one of ").unwrap().1.split(", ");
        let keys = keys.filter(|key| {
            !(table.is_empty() && ["streams", "processor", "cursor", "token"].contains(key))
        });
        assert_eq!(BTreeSet::from_iter(keys), documented.keys().copied().collect(), "{table}");
    }

    world.file("fanlog.toml", "stream = 'orders'\n[processor.p]\nlambda = ['true']");
    let listing = world.ok("check --all --config fanlog.toml").stdout;
    let mut listed = BTreeMap::new();
    for (setting, value) in listing.lines().filter_map(|it| it.split_once(" default ")) {
        let key = setting.trim().strip_prefix("processor.p.");
        listed.insert((usize::from(key.is_some()), key.unwrap_or(setting.trim())), value.trim());
    }
    listed.remove(&(1, "program"));
    let documented = sections[..2].iter().enumerate().flat_map(|(at, rows)| {
        rows.iter().filter_map(move |(key, cell)| Some(((at, *key), in_backticks(cell).next()?)))
    });
    assert_eq!(listed, documented.collect());
}

#[test]
fn the_commands_page_has_every_command() {
    let (world, page) = (World::new(1), read_to_string(source("docs/cli.md")).unwrap());
    let words = BTreeSet::from_iter(rows(&page).into_keys().flat_map(|it| it.split(' ')));
    for group in ["", "cursor ", "dead-letters ", "gaps "] {
        let help = world.ok(&format!("{group}--help")).stdout;
        let list = help.split_once("Commands:\n").unwrap().1.split("\n  help").next().unwrap();
        let mut commands = list.lines().filter_map(|it| it[2..].split(' ').next());
        assert_eq!(commands.find(|it| !it.is_empty() && !words.contains(it)), None);
    }
}

#[test]
fn each_message_in_troubleshooting_is_in_the_code() {
    let paths = [files("src", "rs"), files("storage/src", "rs")].concat();
    let code = String::from_iter(paths.iter().map(|it| read_to_string(it).unwrap()));
    let code = Vec::from_iter(code.split_whitespace().filter(|it| *it != "\\")).join(" ");
    let page = read_to_string(source("docs/troubleshooting.md")).unwrap();
    let messages = Vec::from_iter(rows(&page).into_keys());
    assert!(messages.len() > 20);
    assert_eq!(Vec::from_iter(messages.iter().filter(|it| !code.contains(**it))), [&""; 0]);
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let is_kept = |it: &char| it.is_alphanumeric() || " -_".contains(*it);
    let text = read_to_string(page).unwrap().to_lowercase();
    let mut headings = text.lines().filter_map(|it| it.strip_prefix('#')?.split_once(' '));
    headings.any(|(_, title)| {
        String::from_iter(title.chars().filter(is_kept)).replace(' ', "-") == anchor
    })
}

#[test]
fn every_link_leads_somewhere() {
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(source);
    let mut broken = Vec::new();
    for page in files("docs", "md").into_iter().chain(top) {
        for link in read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !target.exists() || !(anchor.is_empty() || has_heading(&target, anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
