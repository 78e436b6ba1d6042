//! Running a scenario in a lab of its own, and checking it after every step.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::{Lab, NAMESPACE, Node, Signal, Workload, Writer, consistently, eventually, resource};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::sleep;

use super::conditions::Condition;
use super::fence_checker::FenceChecker;
use super::file::Scenario;
use super::policy::{self, Policy};
use super::step::Step;
use crate::commands::verbs::{Arguments, Verb};

/// No scenario asserts on speed. This only ends one that has failed.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Polling takes processor time from the cluster. In step with the writers' 100 ms, it would see only one of two copies.
const POLL_INTERVAL: Duration = Duration::from_millis(737);

#[derive(Clone, Copy)]
pub struct Soak {
    pub length: Duration,
    pub seed: u64,
}

pub struct Runner {
    pub lab: Lab,
    /// Each with the node that it began on.
    pub writers: BTreeMap<String, (Node, Writer)>,
    pub fence_checker: FenceChecker,
    /// The pod that `freeze-leader` stopped.
    frozen_leader: Option<Pod>,
}

pub fn log(progress: impl std::fmt::Display) {
    eprintln!("{} {progress}", Timestamp::now().strftime("%T"));
}

impl Runner {
    pub async fn run(scenario: &Scenario, soak: Soak) -> Result<()> {
        log(format_args!("{}: {}", scenario.name, scenario.summary));
        let lab = Lab::start(scenario.options.clone()).await?;
        let mut runner = Self {
            lab,
            writers: BTreeMap::new(),
            fence_checker: FenceChecker::default(),
            frozen_leader: None,
        };
        for line in &scenario.lines {
            log(line);
            let taken = match &line.step {
                Step::RandomFaults => runner.random_faults(soak).await,
                Step::Saturate => runner.saturate(soak.length).await,
                step => runner.take(step).await,
            };
            // A double writer or a wrong fence is the worse failure, and often the cause of the other.
            if let Err(error) = runner.review().await.and(taken) {
                runner.lab.print_timelines().await;
                log(format_args!("the logs are in {}", runner.lab.logs().display()));
                return Err(error.context(format!("line {}, `{line}`", line.number)));
            }
        }
        Ok(())
    }

    /// No double writer, and no wrong fence.
    pub async fn review(&mut self) -> Result<()> {
        for (name, (_, writer)) in &self.writers {
            writer.history()?.check_no_overlap().with_context(|| format!("double writer: {name}"))?;
        }
        self.fence_checker.review(&self.lab.journal().await?)
    }

    pub async fn take(&mut self, step: &Step) -> Result<()> {
        let lab = &self.lab;
        match step {
            // `run` handles these.
            Step::Up(_) | Step::RandomFaults | Step::Saturate => {}
            Step::Policy(policy) => self.set_policy(policy).await?,
            Step::Aggregators { leader, standby } => {
                lab.move_aggregators(&leader.to_string(), &standby.to_string()).await?
            }
            Step::Writer { name, node, deployment } => {
                let workload = if *deployment { Workload::Deployment } else { Workload::StatefulSet };
                let writer = lab.writer(name, workload, &node.to_string()).await?;
                self.writers.insert(name.clone(), (*node, writer));
            }
            // From the command line these two replace the process.
            Step::Verb(Verb::Kubectl(words)) => eprint!("{}", lab.kubectl(&as_text(words)).await?),
            Step::Verb(Verb::Fencepost(words)) => eprint!("{}", lab.fencepost(&as_text(words)).await?),
            Step::Verb(verb) => verb.clone().run(lab).await?,
            Step::KillAgent { node } => {
                lab.signal(&lab.agent(&node.to_string()).await?, Signal::KILL).await?
            }
            Step::KillLeader => {
                let leader = lab.leader().await?;
                lab.signal(&leader, Signal::KILL).await?;
                // A new pod starts at once, where the kubelet would restart this one ever more slowly.
                lab.kubectl(&["delete", "pod", &leader.name_any(), "-n", NAMESPACE, "--wait=false"]).await?;
            }
            Step::FreezeLeader => {
                ensure!(self.frozen_leader.is_none(), "a leader is already frozen");
                let leader = lab.leader().await?;
                lab.signal(&leader, Signal::STOP).await?;
                self.frozen_leader = Some(leader);
            }
            Step::ThawLeader => {
                let leader = self.frozen_leader.take().context("no leader is frozen")?;
                lab.signal(&leader, Signal::CONT).await?;
            }
            Step::AllowFence { node } => self.fence_checker.allowed.push(*node),
            Step::Wait { duration } => sleep(*duration).await,
            Step::Expect { condition } => self.expect(condition).await?,
            Step::Hold { duration, condition } => {
                consistently("it to hold", *duration, || async {
                    self.check(condition).await?;
                    sleep(POLL_INTERVAL).await;
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }

    pub async fn expect(&self, condition: &Condition) -> Result<()> {
        eventually("it", TIMEOUT, || async {
            let outcome = self.check(condition).await;
            if outcome.is_err() {
                sleep(POLL_INTERVAL).await;
            }
            outcome
        })
        .await
    }

    async fn set_policy(&mut self, policy: &Policy) -> Result<()> {
        self.lab.apply(policy.manifest()).await?;
        self.fence_checker.profile = policy.profile;
        let policies = resource(self.lab.client(), "NodePolicy");
        eventually("the policy to govern the nodes", TIMEOUT, || async {
            let status = &policies.get(policy::NAME).await?.data["status"];
            ensure!(status["nodes"].as_u64().is_some_and(|nodes| nodes > 0), "its status is {status}");
            Ok(())
        })
        .await
    }
}

fn as_text(words: &Arguments) -> Vec<&str> {
    words.arguments.iter().filter_map(|word| word.to_str()).collect()
}
