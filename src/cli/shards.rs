//! `fanlog shards`: the lineage as a tree.
//!
//! A merge has two parents, so it hangs under the later one, and the other points to it.

use std::collections::{HashMap, HashSet, VecDeque};

use serde::Serialize;

use super::Location;
use super::output::{self, Line, Tone, count};
use super::status::{clip_start, millis, tone_of};
use crate::outcome::Outcome;
use crate::tools::client;
use crate::{ShardStatus, Status};

/// A branch that gets this deep starts again at the margin, so that rows fit in 80 columns.
const DEEPEST: usize = 5;
const WIDTH: usize = 80;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  fanlog shards --data-dir ./orders
  fanlog shards --data-dir ./orders --json | jq -r 'select(.children == []).shard_id'")]
pub(super) struct Args {
    #[command(flatten)]
    pub location: Location,
    /// Print a JSON object a line, with each shard's parents, children and worker
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Node<'a> {
    #[serde(flatten)]
    shard: &'a ShardStatus,
    children: Vec<&'a str>,
    worker: Option<&'a str>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let Status { shards, fleet, .. } = client::status(&args.location.instance()?).await?;
    let leases = fleet.iter().flat_map(|fleet| &fleet.leases);
    let workers: HashMap<_, _> = leases.map(|it| (&it.shard_id, it.worker.as_deref())).collect();
    let mut children = HashMap::<&str, Vec<&str>>::new();
    for shard in &shards {
        for parent in &shard.parents {
            children.entry(parent).or_default().push(&shard.shard_id);
        }
    }
    let nodes = shards.iter().map(|shard| Node {
        shard,
        children: children.remove(shard.shard_id.as_str()).unwrap_or_default(),
        worker: workers.get(&shard.shard_id).copied().flatten(),
    });
    let nodes: Vec<_> = nodes.collect();
    match args.json {
        true => output::print_json(nodes).await,
        false => output::print_lines(&render(&nodes, !workers.is_empty())).await,
    }
}

struct Tree<'a> {
    nodes: HashMap<&'a str, &'a Node<'a>>,
    drawn: HashSet<&'a str>,
    /// Shards whose children are yet to be drawn, from the margin.
    continued: VecDeque<&'a Node<'a>>,
    /// Each row's text, and its shard unless the row is only a note.
    rows: Vec<(String, Option<&'a ShardStatus>)>,
}

/// In a fleet a shard's worker takes the place of its records, which only that worker can count.
fn render(nodes: &[Node<'_>], in_fleet: bool) -> Vec<Line> {
    let mut tree = Tree {
        nodes: nodes.iter().map(|node| (node.shard.shard_id.as_str(), node)).collect(),
        drawn: HashSet::new(),
        continued: VecDeque::new(),
        rows: Vec::new(),
    };
    let roots: Vec<_> = nodes.iter().filter(|node| tree.parent_of(node).is_none()).collect();
    // The second round finds only what a damaged lineage has left without a root.
    for root in roots.into_iter().chain(nodes) {
        tree.draw(root, "", "");
        while let Some(node) = tree.continued.pop_front() {
            tree.rows.push((format!("{}, continued", node.shard.shard_id), None));
            tree.draw_children(node, "");
        }
    }

    let cells = tree.rows.iter().filter_map(|(branch, shard)| {
        let shard = shard.as_ref()?;
        let behind = shard.lag_ms.map_or("-".into(), millis);
        Some([branch.clone(), shard.state.to_string(), keys(shard), behind, count(shard.records)])
    });
    let mut cells: Vec<_> = cells.collect();
    let header = ["SHARD", "STATE", "KEYS", "BEHIND", if in_fleet { "WORKER" } else { "RECORDS" }];
    if in_fleet {
        let column = |i: usize| {
            cells.iter().map(|it| it[i].chars().count()).fold(header[i].len(), usize::max)
        };
        let room = WIDTH.saturating_sub((0..4).map(|i| column(i) + 2).sum());
        for (row, shard) in cells.iter_mut().zip(tree.rows.iter().filter_map(|(_, it)| *it)) {
            let worker = tree.nodes.get(shard.shard_id.as_str()).and_then(|node| node.worker);
            row[4] = clip_start(worker.unwrap_or("-"), room);
        }
    }
    let table = output::table(header, cells);
    let mut table = table.lines();
    let heading = Line::new(Tone::Heading, table.next().unwrap_or_default());
    let rows = tree.rows.iter().map(|(branch, shard)| match shard {
        Some(shard) => Line::new(tone_of(shard), table.next().unwrap_or_default()),
        None => Line::new(Tone::Faint, branch),
    });
    [heading].into_iter().chain(rows).collect()
}

impl<'a> Tree<'a> {
    /// The parent that a shard hangs under.
    fn parent_of(&self, node: &'a Node<'a>) -> Option<&'a String> {
        node.shard.parents.iter().filter(|id| self.nodes.contains_key(id.as_str())).max()
    }

    /// `branch` leads to the shard's own row, and `indent` to the rows under it.
    fn draw(&mut self, node: &'a Node<'a>, branch: &str, indent: &str) {
        let shard = node.shard;
        if !self.drawn.insert(&shard.shard_id) {
            return;
        }
        self.rows.push((format!("{branch}{}", shard.shard_id), Some(shard)));
        let is_too_deep = !node.children.is_empty() && indent.chars().count() >= 2 * DEEPEST;
        if shard.parents.len() > 1 {
            let stem = if node.children.is_empty() { "  " } else { "│ " };
            self.rows
                .push((format!("{indent}{stem}merge of {}", shard.parents.join(" and ")), None));
        }
        if is_too_deep {
            self.rows.push((format!("{indent}└ continued below"), None));
            self.continued.push_back(node);
        } else {
            self.draw_children(node, indent);
        }
    }

    fn draw_children(&mut self, node: &'a Node<'a>, indent: &str) {
        for (index, id) in node.children.iter().enumerate() {
            let Some(&child) = self.nodes.get(id) else { continue };
            let (fork, stem) =
                if index + 1 == node.children.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
            if self.parent_of(child) == Some(&node.shard.shard_id) {
                self.draw(child, &format!("{indent}{fork}"), &format!("{indent}{stem}"));
            } else {
                self.rows.push((format!("{indent}{fork}merged into {id}"), None));
            }
        }
    }
}

/// A shard's part of the hash key space.
fn keys(shard: &ShardStatus) -> String {
    let percent = |key: &str| {
        let share = key.parse::<f64>().unwrap_or(0.0) / u128::MAX as f64;
        (share * 1000.0).round() / 10.0
    };
    format!("{}-{}%", percent(&shard.starting_hash_key), percent(&shard.ending_hash_key))
}
