//! Pacemaker on the lab's machines, with no Kubernetes. Its writer goes back and forth between two of four nodes.

mod setup;

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fencepost_lab::{Lab, Options, Writer, eventually, uptime};
use tokio::time::sleep;

use super::case::{Case, Fault, Tuning};
use super::stopwatch::{Run, Step, Times, first_write, stagger};
use crate::commands::bench::DEADLINE;
use crate::commands::bench::log::Tail;
use crate::commands::bench::progress::Progress;

/// One of these leads, and neither fails, as with fencepost's two replicas.
const LEADERS: [&str; 2] = ["n1", "n2"];
const WORKERS: [&str; 2] = ["n3", "n4"];
/// What the leader logs at each step.
const STEPS: [(Step, &str); 2] =
    [(Step::Verdict, "state is now lost"), (Step::Proof, "was terminated (off)")];
/// How exact the times of those steps are.
const POLL: Duration = Duration::from_millis(10);

pub struct Cluster {
    lab: Lab,
    writer: Writer,
    controllers: RefCell<Vec<Controller>>,
}

/// One node's `pacemaker-controld`, as its log shows it.
struct Controller {
    node: &'static str,
    log: Tail,
    state: String,
}

impl Cluster {
    pub async fn start(tuning: Tuning) -> Result<Self> {
        let lab = Lab::start(Options { nodes: 0, spare_nodes: 4, bare: true, ..Options::default() }).await?;
        lab.stop_control_plane().await?;
        let (writer, copy) = lab.writer_script("writer");
        let (script, mut controllers) = (setup::boot_script(&lab, tuning, &copy).await?, Vec::new());
        for node in [LEADERS, WORKERS].concat() {
            lab.run_at_boot(node, "cluster", &script)?;
            let log = Tail::of(&lab.logs().join(node).join(setup::LOG))?;
            controllers.push(Controller { node, log, state: String::new() });
        }
        let cluster = Self { lab, writer, controllers: controllers.into() };
        cluster.boot(&LEADERS).await?;
        cluster.boot(&WORKERS).await?;
        cluster.writer.still_writing(DEADLINE).await?;
        Ok(cluster)
    }

    pub async fn time(&self, case: Case, runs: u8, progress: &Progress) -> Result<Vec<Run>> {
        let mut all = Vec::new();
        for run in 0..runs {
            stagger(run, runs, Duration::from_secs(1)).await;
            self.await_idle(&[LEADERS, WORKERS].concat()).await?;
            let victim = self.writer.latest()?.node;
            let run = Run { times: self.fail(case.fault, &victim).await?, was_refused: false };
            ensure!(!self.lab.power(&victim).await?.on, "the writer has moved, but {victim} is still on");
            self.lab.heal().await?;
            self.boot(&[&victim]).await?;
            self.writer.history()?.check_no_overlap()?;
            progress.step(run.describe(case));
            all.push(run);
        }
        Ok(all)
    }

    async fn fail(&self, fault: Fault, victim: &str) -> Result<Times> {
        let (began, mut times) = (uptime(), Times::new());
        let failover = async {
            match fault {
                Fault::PowerOff => self.lab.power_off(victim).await?,
                Fault::Partition => self.lab.partition(&[victim]).await?,
            }
            first_write(&self.writer, victim, began).await
        };
        let first_write = tokio::select! {
            first_write = failover => first_write?,
            Err(error) = self.mark_steps(&mut times, began) => return Err(error),
        };
        times.insert(Step::FirstWrite, first_write);
        Ok(times)
    }

    async fn mark_steps(&self, times: &mut Times, fault: Duration) -> Result<Infallible> {
        loop {
            self.read_logs(|node, line| {
                for (step, _) in
                    STEPS.iter().filter(|(_, words)| LEADERS.contains(&node) && line.contains(words))
                {
                    times.entry(*step).or_insert(uptime() - fault);
                }
            })?;
            sleep(POLL).await;
        }
    }

    async fn boot(&self, nodes: &[&str]) -> Result<()> {
        self.read_logs(|_, _| {})?;
        for controller in self.controllers.borrow_mut().iter_mut().filter(|it| nodes.contains(&it.node)) {
            controller.state.clear();
        }
        for node in nodes {
            self.lab.power_on(node).await?;
        }
        self.await_idle(&[&LEADERS, nodes].concat()).await
    }

    /// Until these nodes have joined, and their leader has nothing to do.
    async fn await_idle(&self, nodes: &[&str]) -> Result<()> {
        eventually("Pacemaker to be idle", DEADLINE, || async {
            self.read_logs(|_, _| {})?;
            for Controller { node, state, .. } in self.controllers.borrow().iter() {
                match state.as_str() {
                    _ if !nodes.contains(node) => {}
                    "S_IDLE" => {
                        ensure!(LEADERS.contains(node), "{node} leads, so its loss would cost an election")
                    }
                    "S_NOT_DC" => {}
                    _ => bail!(
                        "{node} is in the state {state:?}; see {}",
                        self.lab.logs().join(node).display()
                    ),
                }
            }
            Ok(())
        })
        .await
    }

    fn read_logs(&self, mut see: impl FnMut(&str, &str)) -> Result<()> {
        for Controller { node, log, state } in self.controllers.borrow_mut().iter_mut() {
            while let Some(line) = log.next_line()? {
                see(node, &line);
                let transition = line.split_once("State transition ").map(|(_, rest)| rest);
                if let Some(new) = transition.and_then(|words| words.split_whitespace().nth(2)) {
                    new.clone_into(state);
                }
            }
        }
        Ok(())
    }
}
