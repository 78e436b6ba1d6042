//! The step `random-faults`: rounds of overlapping faults, each printed as the steps that would repeat it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use fencepost_lab::Node;
use tokio::time::{Instant, sleep_until};

use super::conditions::Condition;
use super::file::Line;
use super::runner::{Runner, Soak, log};

const START_CONTROL_PLANE: &str = "start control-plane";

/// Each is a weight, a name, the steps that begin it and those that end it. `X` and `Y` stand for nodes.
const FAULTS: [(usize, &str, &[&str], &[&str]); 15] = [
    (4, "power loss", &["power-off X"], &["power-on X"]),
    (2, "mains loss", &["bmc X dead", "power-off X"], &["bmc X ok", "power-on X"]),
    (4, "partition", &["partition X"], &["heal"]),
    (2, "partition of two", &["partition X Y"], &["heal"]),
    (2, "partition, dead BMC", &["bmc X dead", "partition X"], &["heal", "bmc X ok"]),
    (2, "partition, stuck BMC", &["bmc X stuck", "partition X"], &["heal", "bmc X ok"]),
    (2, "partition, slow BMC", &["bmc X slow", "partition X"], &["heal", "bmc X ok"]),
    (1, "deaf node", &["drop all X"], &["heal"]),
    (1, "broken link", &["drop X Y"], &["heal"]),
    (1, "packet loss", &["drop X all --percent 20"], &["heal"]),
    (2, "hang", &["freeze X"], &["thaw X"]),
    (1, "kubelet outage", &["stop X kubelet"], &["start X kubelet"]),
    (1, "control-plane outage", &["stop control-plane"], &[START_CONTROL_PLANE]),
    (2, "leader crash", &["kill-leader"], &[]),
    (2, "leader pause", &["freeze-leader"], &["thaw-leader"]),
];

/// In seconds: too short to act on, about as long as Balanced takes to decide, and long enough for any proof.
const LENGTHS: [(u64, u64); 4] = [(1, 6), (8, 20), (20, 40), (50, 80)];

struct Round {
    faults: Vec<&'static str>,
    /// Seconds into the round, and the step. In order.
    steps: Vec<(u64, String)>,
}

impl Round {
    /// Takes its victims from the front of `nodes`.
    fn draw(rng: &mut Rng, nodes: &[Node]) -> Self {
        let weighted: Vec<_> = FAULTS.iter().flat_map(|fault| std::iter::repeat_n(fault, fault.0)).collect();
        let mut round = Self { faults: Vec::new(), steps: Vec::new() };
        for pair in nodes.windows(2).take(rng.usize(1..=3)) {
            let &(_, name, begin, end) = weighted[rng.usize(..weighted.len())];
            let (shortest, longest) = LENGTHS[rng.usize(..LENGTHS.len())];
            let start = if round.faults.is_empty() { 0 } else { rng.u64(0..=20) };
            for (at, steps) in [(start, begin), (start + rng.u64(shortest..=longest), end)] {
                let fill =
                    |step: &str| step.replace('X', &pair[0].to_string()).replace('Y', &pair[1].to_string());
                round.steps.extend(steps.iter().map(|step| (at, fill(step))));
            }
            round.faults.push(name);
        }
        round.steps.sort_by_key(|(at, _)| *at);
        // It ends every fault of the network, so an earlier one would cut the others short.
        let mut heals = round.steps.iter().filter(|(_, step)| step == "heal").count();
        round.steps.retain(|(_, step)| {
            heals -= usize::from(step == "heal");
            step != "heal" || heals == 0
        });
        round
    }
}

impl Runner {
    pub async fn random_faults(&mut self, Soak { length, seed }: Soak) -> Result<()> {
        println!("seed {seed}");
        let (mut rng, started) = (Rng::with_seed(seed), Instant::now());
        let (mut faults, mut rounds, mut skipped) = (Vec::new(), 0, 0);
        let mut settled = true;
        while started.elapsed() < length {
            let nodes = self.victims(&mut rng)?;
            let round = Round::draw(&mut rng, &nodes);
            rounds += 1;
            let stops: usize = self.fence_checker.tally.values().sum();
            let progress =
                format!("{} of {} s, {stops} stops so far", started.elapsed().as_secs(), length.as_secs());
            log(format_args!("round {rounds} ({progress}): {}", round.faults.join(" + ")));
            skipped += self.run_round(&round).await?;
            faults.extend(round.faults);
            // Now and then the next round begins in a cluster that is still recovering.
            settled = rng.u8(..3) > 0 || !settled;
            if settled {
                self.expect(&Condition::Settled).await.context("the cluster did not settle")?;
            }
            self.review().await?;
        }
        self.expect(&Condition::Settled).await.context("the cluster did not settle")?;
        self.review().await?;

        let seconds = started.elapsed().as_secs();
        println!("{seconds} s, {rounds} rounds, {} faults; {skipped} steps could not be taken", faults.len());
        print_counts("fault", faults);
        self.print_tally().await?;
        ensure!(
            !self.fence_checker.tally.is_empty(),
            "no node was ever fenced, so this shows nothing: soak for longer"
        );
        Ok(())
    }

    /// Shuffled, with a writer's node first: only a node that holds something is fenced.
    fn victims(&self, rng: &mut Rng) -> Result<Vec<Node>> {
        let mut nodes = self.these_or_all(&[])?;
        rng.shuffle(&mut nodes);
        let (_, writer) = rng.choice(self.writers.values()).context("there is no writer")?;
        let first: Node = writer.latest()?.node.parse()?;
        nodes.sort_by_key(|node| *node != first);
        Ok(nodes)
    }

    /// Returns how many steps could not be taken, as when a node that should thaw has been switched off.
    async fn run_round(&mut self, round: &Round) -> Result<usize> {
        let (started, mut skipped) = (Instant::now(), 0);
        for (at, text) in &round.steps {
            let line = Line::parse(0, text)?.context("a fault has an empty step")?;
            sleep_until(started + Duration::from_secs(*at)).await;
            log(format_args!("  {line}"));
            // On a starved host the API server can miss its deadline, and nothing else would start it.
            let attempts = if text == START_CONTROL_PLANE { 5 } else { 1 };
            for _ in 0..attempts {
                let Err(error) = self.take(&line.step).await else { break };
                let error = format!("{error:#}");
                log(format_args!("    not taken: {}", error.lines().next().unwrap_or_default()));
                skipped += 1;
            }
        }
        Ok(skipped)
    }

    async fn print_tally(&self) -> Result<()> {
        let incidents: Vec<_> = self.lab.incidents().await?.iter().map(|it| serde_json::json!(it)).collect();
        for (label, field) in [("incident", "/status/outcome"), ("proof", "/status/proof/method")] {
            print_counts(label, incidents.iter().filter_map(|incident| incident.pointer(field)?.as_str()));
        }
        for ((stop, reason), count) in &self.fence_checker.tally {
            println!("{count:>7}  {stop}: {reason}");
        }
        let (mut writes, mut handovers) = (0, 0);
        for (_, writer) in self.writers.values() {
            let runs = writer.history()?.runs;
            writes += runs.iter().map(|run| run.writes).sum::<usize>();
            handovers += runs.len().saturating_sub(1);
        }
        println!("{writes} writes and {handovers} handovers, with no double writer and no wrong fence");
        Ok(())
    }
}

fn print_counts<'a>(label: &str, names: impl IntoIterator<Item = &'a str>) {
    let mut counts = BTreeMap::<_, usize>::new();
    names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts.iter().for_each(|(name, count)| println!("{count:>7}  {label}: {name}"));
}

#[cfg(test)]
mod tests {
    use super::super::file::Scenario;
    use super::*;

    fn draw(seed: u64) -> Round {
        Round::draw(&mut Rng::with_seed(seed), &["n3", "n1", "n2"].map(|name| name.parse().unwrap()))
    }

    #[test]
    fn a_seed_decides_a_round_whose_steps_make_a_valid_scenario() {
        let mut drawn = std::collections::BTreeSet::new();
        for seed in 0..100 {
            let round = draw(seed);
            assert_eq!(round.steps, draw(seed).steps);
            let steps: String = round.steps.iter().map(|(_, step)| format!("{step}\n")).collect();
            let last_of = |word| steps.rfind(word);
            assert!(steps.matches("heal").count() <= 1, "{steps}");
            assert!(last_of("partition").max(last_of("drop")) <= last_of("heal"), "{steps}");
            Scenario::parse("round", &format!("up\n{steps}")).unwrap();
            drawn.extend(round.faults);
        }
        assert_eq!(drawn.len(), FAULTS.len());
    }
}
