//! One rule for every tool: a node is out while enough of the tool's own processes say so in their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::commands::bench::log::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    In,
    /// Not in good standing, but nothing would be done about it.
    Doubted,
    Out,
}

/// What a line of a tool's log says about any of the cluster's nodes.
pub type Reading = fn(line: &str, nodes: &[String]) -> Vec<(String, Standing)>;

/// A node that has just been put out.
pub struct Verdict {
    pub node: String,
    pub at: Instant,
    /// The line that decided it.
    pub line: String,
}

pub struct Jury {
    nodes: Vec<String>,
    jurors: Vec<Juror>,
    needed: usize,
    reading: Reading,
    out: BTreeSet<String>,
    verdicts: Vec<Verdict>,
}

struct Juror {
    log: Tail,
    view: BTreeMap<String, Standing>,
}

impl Jury {
    /// It takes the word of `needed` of the `logs` to put a node out, and as many to take it back.
    pub fn new(nodes: &[String], logs: &[PathBuf], needed: usize, reading: Reading) -> Result<Self> {
        let juror = |path: &PathBuf| Ok(Juror { log: Tail::of(path)?, view: BTreeMap::new() });
        let jurors = logs.iter().map(juror).collect::<Result<_>>()?;
        Ok(Self {
            nodes: nodes.to_vec(),
            jurors,
            needed,
            reading,
            out: BTreeSet::new(),
            verdicts: Vec::new(),
        })
    }

    /// Reads what has been logged since the last call.
    pub fn listen(&mut self) -> Result<()> {
        for seat in 0..self.jurors.len() {
            while let Some(line) = self.jurors[seat].log.next_line()? {
                for (node, standing) in (self.reading)(&line, &self.nodes) {
                    self.jurors[seat].view.insert(node.clone(), standing);
                    self.count(node, &line);
                }
            }
        }
        Ok(())
    }

    /// Every juror has every node in good standing.
    pub fn is_settled(&self) -> bool {
        self.nodes.iter().all(|node| self.votes(node, Standing::In) == self.jurors.len())
    }

    pub fn is_out(&self, node: &str) -> bool {
        self.out.contains(node)
    }

    /// Those since the last call.
    pub fn take_verdicts(&mut self) -> Vec<Verdict> {
        mem::take(&mut self.verdicts)
    }

    fn count(&mut self, node: String, line: &str) {
        if self.votes(&node, Standing::Out) >= self.needed {
            if self.out.insert(node.clone()) {
                self.verdicts.push(Verdict { node, at: Instant::now(), line: line.trim().to_owned() });
            }
        } else if self.votes(&node, Standing::In) >= self.needed {
            self.out.remove(&node);
        }
    }

    fn votes(&self, node: &str, standing: Standing) -> usize {
        self.jurors.iter().filter(|juror| juror.view.get(node) == Some(&standing)).count()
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
        let reading: Reading = |line, _| match line.trim() {
            "in" => vec![("n1".into(), Standing::In)],
            "out" => vec![("n1".into(), Standing::Out)],
            _ => vec![("n1".into(), Standing::Doubted)],
        };
        let mut jury = Jury::new(&["n1".into()], &logs, 2, reading).unwrap();
        let mut verdicts_after = |seat: usize, text: &str| {
            File::options().append(true).open(&logs[seat]).unwrap().write_all(text.as_bytes()).unwrap();
            jury.listen().unwrap();
            jury.take_verdicts().len()
        };
        assert_eq!(verdicts_after(0, "out\n"), 0, "one of three is not enough");
        assert_eq!(verdicts_after(1, "ou"), 0, "half a line says nothing");
        assert_eq!(verdicts_after(1, "t\n"), 1);
        assert_eq!(verdicts_after(1, "in\nout\n"), 0, "it was never back");
        assert_eq!(verdicts_after(2, "in\n"), 0);
        assert_eq!(verdicts_after(1, "in\nout\nin\n"), 1, "however short, it is seen");
    }
}
