//! Fails a node's VMIs that have no pod left.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use fencepost_core::time::backoff;
use fencepost_core::workloads::kubevirt::{Cause, Launcher, NODE_UNRESPONSIVE};
use kube::ResourceExt;
use kube::api::ListParams;
use tracing::info;

use super::objects::{self, VMI, Vmi};
use super::{Charge, KubeVirt, Need};
use crate::controllers::workloads::charge::Outdated;
use crate::controllers::workloads::pods::{full_name, in_namespace};
use crate::kubernetes::api;
use crate::kubernetes::pods;

/// Pods are not watched, so a VMI that waits for its pod's end is looked at again, ever less often.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// In case the watch of the VMIs is down.
const AT_EASE: Duration = Duration::from_secs(60);
const MOST_NAMED: usize = 8;

const NOT_FAILED: &str = "VMINotFailed";

/// What became of the node's active VMIs, by name.
#[derive(Default)]
struct Sweep {
    spared: Vec<String>,
    withheld: Vec<String>,
    failed: Vec<String>,
    reverted: Vec<String>,
    stuck: BTreeMap<String, anyhow::Error>,
    /// One has changed since it was read.
    overtaken: bool,
    lacks_handler: bool,
}

impl KubeVirt {
    pub(super) async fn keep_sweeping(&self, charge: &Charge, need: &Need) {
        let Some(cause) = need.cause else { return charge.retract(|note| !note.subject.is_empty()) };
        let (mut active, mut rounds) = (self.active.subscribe(), 0);
        loop {
            let known = active.borrow().get(&charge.node).cloned();
            let is_settled = match self.sweep(charge, need, cause).await {
                Ok(sweep) => sweep.report(charge, need, cause),
                Err(error) => {
                    charge.warn(
                        "list",
                        "VMIsUnreadable",
                        format!("cannot look at the node's VMIs: {error:#}"),
                    );
                    false
                }
            };
            rounds = u32::saturating_add(rounds, 1);
            let pause = if is_settled { AT_EASE } else { backoff(rounds, FIRST_PAUSE, LONGEST_PAUSE) };
            let changed = active.wait_for(|active| active.get(&charge.node) != known.as_ref());
            if tokio::time::timeout(pause, changed).await.is_ok() {
                rounds = 0;
            }
        }
    }

    /// The VMIs are read before their pods, and each patch is guarded by the version that was read.
    async fn sweep(&self, charge: &Charge, need: &Need, cause: Cause) -> anyhow::Result<Sweep> {
        let _turn = if cause == Cause::Released { None } else { Some(self.sweeps.acquire().await?) };
        let (client, mut sweep) = (&charge.guard.replica.client, Sweep::default());
        let vmis = objects::active_on(client, &charge.node).await?;
        if vmis.is_empty() {
            return Ok(sweep);
        }
        let pods = pods::on(client, &charge.node).await?;
        let here: Vec<_> = pods.iter().map(objects::launcher).collect();

        let mut namespaces = BTreeMap::new();
        for vmi in &vmis {
            let name = full_name(vmi);
            if vmi.uid().is_some_and(|uid| self.reverted.borrow().contains(&uid)) {
                continue;
            }
            let outcome = match is_stranded(charge, vmi, cause, &here, &mut namespaces).await {
                Ok(true) if need.mode.restraint().is_some() => Ok(&mut sweep.withheld),
                Ok(true) => (self.fail(charge, need, vmi).await)
                    .map(|took| if took { &mut sweep.failed } else { &mut sweep.reverted }),
                Ok(false) => Ok(&mut sweep.spared),
                Err(error) => Err(error),
            };
            match outcome {
                Ok(names) => names.push(name),
                Err(error) if is_overtaken(&error) || charge.check_need(self, need).is_err() => {
                    sweep.overtaken = true
                }
                Err(error) => drop(sweep.stuck.insert(name, error)),
            }
        }
        sweep.lacks_handler = cause == Cause::StaleHeartbeat
            && !sweep.spared.is_empty()
            && objects::lacks_handler(client, &pods).await.unwrap_or_default();
        Ok(sweep)
    }

    async fn fail(&self, charge: &Charge, need: &Need, vmi: &Vmi) -> anyhow::Result<bool> {
        charge.check_need_live(self, need).await?;
        let took =
            charge.guard.fail_vmi(charge.guard.enforce_unless_paused(&charge.node)?, &VMI, vmi).await?;
        info!(node = charge.node, vmi = full_name(vmi), reverted = !took, "patched a VMI to Failed");
        if !took {
            self.reverted.send_modify(|uids| uids.extend(vmi.uid()));
        }
        Ok(took)
    }
}

/// Most VMIs have a live pod on their node. Only for the others is the whole namespace read, once in a sweep.
async fn is_stranded(
    charge: &Charge,
    vmi: &Vmi,
    cause: Cause,
    here: &[Launcher],
    namespaces: &mut BTreeMap<String, Vec<Launcher>>,
) -> anyhow::Result<bool> {
    let vmi = objects::instance(vmi);
    if !vmi.is_stranded(here, cause) {
        return Ok(false);
    }
    if !namespaces.contains_key(&vmi.namespace) {
        let client = &charge.guard.replica.client;
        let pods =
            in_namespace(client, &vmi.namespace, ListParams::default(), |pod| Some(objects::launcher(&pod)));
        namespaces.insert(vmi.namespace.clone(), pods.await.context("cannot list its pods")?);
    }
    Ok(vmi.is_stranded(&namespaces[&vmi.namespace], cause))
}

fn is_overtaken(error: &anyhow::Error) -> bool {
    error.is::<Outdated>()
        || error.downcast_ref().is_some_and(|error: &api::Error| error.is_conflict() || error.is_not_found())
}

impl Sweep {
    /// One note for each outcome, or a node full of VMs would flood its timeline. Returns whether all is done.
    fn report(self, charge: &Charge, need: &Need, cause: Cause) -> bool {
        charge.retract(|note| match note.subject.as_str() {
            "list" => true,
            "spared" => self.spared.is_empty(),
            "withheld" => self.withheld.is_empty(),
            "virt-handler" => !self.lacks_handler,
            name => note.reason == NOT_FAILED && !self.stuck.contains_key(name),
        });
        if let Some(vmis) = listed(&self.failed) {
            charge.say(
                "failed",
                "VMIsFailed",
                format!("{cause}; failed the VMIs that have no live pod: {vmis}"),
            );
        }
        if let Some((vmis, restraint)) = listed(&self.withheld).zip(need.mode.restraint()) {
            let message =
                format!("{cause}; would fail the VMIs that have no live pod, but {restraint}: {vmis}");
            charge.say("withheld", "WouldFailVMIs", message);
        }
        if let Some(vmis) = listed(&self.spared) {
            let message = format!("{cause}, but these VMIs still have a pod: {vmis}");
            charge.say("spared", "VMIsLeftAlone", message);
        }
        if let Some(vmis) = listed(&self.reverted) {
            let message =
                "a webhook undid the patch, so KubeVirt is left to fail these VMIs, whose pods are gone";
            charge.say("reverted", "VMIPatchReverted", format!("{message}: {vmis}"));
        }
        for (name, error) in &self.stuck {
            charge.warn(name, NOT_FAILED, format!("cannot fail the VMI {name}: {error:#}"));
        }
        if self.lacks_handler {
            let message = "the node has VMIs and no virt-handler; run one there to migrate or stop them";
            charge.warn("virt-handler", NODE_UNRESPONSIVE, message.to_owned());
        }
        self.spared.is_empty() && self.withheld.is_empty() && self.stuck.is_empty() && !self.overtaken
    }
}

fn listed(names: &[String]) -> Option<String> {
    let (named, others) = names.split_at(names.len().min(MOST_NAMED));
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    (!names.is_empty()).then(|| named.join(", ") + &more)
}
