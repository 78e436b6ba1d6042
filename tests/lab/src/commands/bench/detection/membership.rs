//! One rule for every tool: a node is out while enough of the tool's own processes say so in their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::commands::bench::log::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    In,
    /// Not known to be healthy, but nothing would be done about it.
    Suspect,
    Out,
}

/// What a line of a tool's log says about any of the cluster's nodes.
pub type ParseLine = fn(line: &str, nodes: &[String]) -> Vec<(String, MemberState)>;

/// A node that has just been put out.
pub struct Verdict {
    pub node: String,
    pub at: Instant,
    /// The line that decided it.
    pub line: String,
}

pub struct Membership {
    nodes: Vec<String>,
    views: Vec<View>,
    needed: usize,
    parse_line: ParseLine,
    out: BTreeSet<String>,
    verdicts: Vec<Verdict>,
}

struct View {
    log: Tail,
    states: BTreeMap<String, MemberState>,
}

impl Membership {
    /// A node is out once `needed` of the `logs` say so, and back once as many say that it is in.
    pub fn new(nodes: &[String], logs: &[PathBuf], needed: usize, parse_line: ParseLine) -> Result<Self> {
        let view = |path: &PathBuf| Ok(View { log: Tail::of(path)?, states: BTreeMap::new() });
        let views = logs.iter().map(view).collect::<Result<_>>()?;
        let (out, verdicts) = Default::default();
        Ok(Self { nodes: nodes.to_vec(), views, needed, parse_line, out, verdicts })
    }

    /// Reads what has been logged since the last call.
    pub fn read_logs(&mut self) -> Result<()> {
        for index in 0..self.views.len() {
            while let Some(line) = self.views[index].log.next_line()? {
                for (node, state) in (self.parse_line)(&line, &self.nodes) {
                    self.views[index].states.insert(node.clone(), state);
                    self.count(node, &line);
                }
            }
        }
        Ok(())
    }

    /// Every node is in, in every view.
    pub fn is_settled(&self) -> bool {
        self.nodes.iter().all(|node| self.votes(node, MemberState::In) == self.views.len())
    }

    pub fn is_out(&self, node: &str) -> bool {
        self.out.contains(node)
    }

    /// Those since the last call.
    pub fn take_verdicts(&mut self) -> Vec<Verdict> {
        mem::take(&mut self.verdicts)
    }

    fn count(&mut self, node: String, line: &str) {
        if self.votes(&node, MemberState::Out) >= self.needed {
            if self.out.insert(node.clone()) {
                self.verdicts.push(Verdict { node, at: Instant::now(), line: line.trim().to_owned() });
            }
        } else if self.votes(&node, MemberState::In) >= self.needed {
            self.out.remove(&node);
        }
    }

    fn votes(&self, node: &str, state: MemberState) -> usize {
        self.views.iter().filter(|view| view.states.get(node) == Some(&state)).count()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_majority_puts_a_node_out_once_until_a_majority_takes_it_back() {
        let folder = tempfile::tempdir().unwrap();
        let logs = ["a", "b", "c"].map(|name| folder.path().join(name));
        let parse_line: ParseLine = |line, _| match line.trim() {
            "in" => vec![("n1".into(), MemberState::In)],
            "out" => vec![("n1".into(), MemberState::Out)],
            _ => vec![("n1".into(), MemberState::Suspect)],
        };
        let mut membership = Membership::new(&["n1".into()], &logs, 2, parse_line).unwrap();
        let mut verdicts_after = |index: usize, text: &str| {
            File::options().append(true).open(&logs[index]).unwrap().write_all(text.as_bytes()).unwrap();
            membership.read_logs().unwrap();
            membership.take_verdicts().len()
        };
        assert_eq!(verdicts_after(0, "out\n"), 0, "one of three is not enough");
        assert_eq!(verdicts_after(1, "ou"), 0, "half a line says nothing");
        assert_eq!(verdicts_after(1, "t\n"), 1);
        assert_eq!(verdicts_after(1, "in\nout\n"), 0, "it was never back");
        assert_eq!(verdicts_after(2, "in\n"), 0);
        assert_eq!(verdicts_after(1, "in\nout\nin\n"), 1, "however short, it is seen");
    }
}
