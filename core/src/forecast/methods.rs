//! Which of the policy's methods would give a proof.

use super::Check::{Devices, Policies, Watchdogs};
use super::Severity::{self, Problem, Warning};
use super::storage::working_storage;
use super::{Forecast, Question};
use crate::cluster::Cluster;
use crate::device::{Device, OffCounts, Requester, Trust, usable_levels};
use crate::node::NodeView;
use crate::policy::{Method, Mode};
use crate::storage::StorageDevice;
use crate::time::Now;
use crate::watchdog::{arming, promises_needed};

/// A device that fails its checks is still tried, but nobody should count on it.
fn working_levels(devices: &[Device], requester: Requester) -> Vec<Vec<&Device>> {
    usable_levels(devices, |device| device.trust == Trust::Verified && device.usable(requester))
}

pub(crate) fn working_methods(
    cluster: &Cluster,
    node: &NodeView,
    devices: &[Device],
    storage: &[StorageDevice],
    requester: Requester,
    now: Now,
) -> Vec<Method> {
    let works = |method: &Method| match method {
        Method::Power => !working_levels(devices, requester).is_empty(),
        Method::Watchdog => watchdog_problem(cluster, node, now).is_none(),
        Method::Storage => requester != Requester::Drill && !working_storage(storage).is_empty(),
        Method::UnsafeAssumeOff => true,
    };
    node.policy.methods.iter().copied().filter(works).collect()
}

/// In Observe mode nothing is armed, and the question is whether it could be.
fn watchdog_problem(cluster: &Cluster, node: &NodeView, now: Now) -> Option<String> {
    let stored = cluster.armings.get(&node.facts.uid);
    if let Some(arming) = stored.filter(|arming| arming.is_armed_for(&node.facts.boot)) {
        let is_heard = |it: &&NodeView| it.liveness.heard_within(node.policy.timing.down_after, now.mono);
        let heard = arming.witnesses.iter().filter_map(|uid| cluster.node(uid)).filter(is_heard).count();
        let needed = promises_needed(arming.witnesses.len());
        return (heard < needed)
            .then(|| format!("a proof takes {needed} of its witnesses, and {heard} report"));
    }
    let Some(report) = node.liveness.report() else { return Some("its agent does not report".to_owned()) };
    let message = stored.map(|arming| arming.message.as_str()).filter(|message| !message.is_empty());
    arming::unfit(cluster, node, report).or_else(|| {
        (node.policy.mode == Mode::Enforce).then(|| message.unwrap_or("it is not armed yet").to_owned())
    })
}

impl Forecast {
    pub(super) fn check_methods(
        &mut self,
        Question { cluster, node, devices, storage, requester, now, .. }: Question<'_>,
    ) {
        self.methods = working_methods(cluster, node, devices, storage, requester, now);
        let levels = working_levels(devices, requester);
        let needs_no_bmc = |method: &Method| match method {
            Method::Power => levels.iter().any(|level| level.iter().all(|device| device.is_outlet)),
            Method::Watchdog | Method::Storage | Method::UnsafeAssumeOff => true,
        };
        self.methods_without_bmc = self.methods.iter().copied().filter(needs_no_bmc).collect();

        let severity = if self.methods.is_empty() { Problem } else { Warning };
        for method in &node.policy.methods {
            match method {
                Method::Power if devices.is_empty() => {
                    let fix = "create one for its BMC (`kubectl explain fencedevice.spec`), or list Watchdog in its \
                               policy's fencing.methods";
                    self.find(severity, Devices, "the node has no FenceDevice", fix);
                }
                Method::Power => {
                    devices.iter().for_each(|device| self.check_device(device, requester, severity))
                }
                Method::Watchdog => {
                    self.watchdog_problem = watchdog_problem(cluster, node, now);
                    let fix = "fix what was seen; a watchdog needs the chart value watchdog.device, and ports.agent \
                               (TCP 9741) open between the nodes; `kubectl get nodewatchdogs` follows the arming";
                    if let Some(problem) = self.watchdog_problem.clone() {
                        self.find(severity, Watchdogs, "the node's watchdog cannot be relied on", fix)
                            .seen(problem);
                    }
                }
                Method::Storage => self.check_storage(storage, requester, severity),
                Method::UnsafeAssumeOff => {
                    let fix = "take it out of fencing.methods, unless every workload there fences itself";
                    self.find(
                        Warning,
                        Policies,
                        "UnsafeAssumeOff would release the node's pods with no proof",
                        fix,
                    );
                }
            }
        }
    }

    fn check_device(&mut self, device: &Device, requester: Requester, severity: Severity) {
        let fix = fix_for(&device.reason);
        let (severity, summary, fix) = match device.trust {
            _ if device.off_counts == OffCounts::Never => (
                severity,
                "the node's FenceDevice is not used: its agent cannot tell a power-off from a machine that is being suspended",
                "use the proxmox, vsphere or ec2 driver, or set agent.trustPowerOff if the platform never ignores a power-off",
            ),
            Trust::Verified if !device.usable(requester) => (
                severity,
                "the node's FenceDevice is not used: it shows no identity, and no drill has shown that it switches this machine",
                "run `fencepost drill NODE` once for each such level, or set unsafeSkipIdentityCheck on the device",
            ),
            Trust::Verified if device.off_counts == OffCounts::AfterPowerOff => (
                Warning,
                "the node's FenceDevice gives no proof for a machine that is off already, since that may be suspended",
                "set agent.offIsStopped on the device, if its agent never calls a suspended machine off",
            ),
            Trust::Verified => return,
            Trust::Wrong => (severity, "the node's FenceDevice is marked wrong, and is never used", fix),
            Trust::Failing => (severity, "the node's FenceDevice fails its checks", fix),
            Trust::Unchecked if device.problem.is_empty() => (
                severity,
                "the node's FenceDevice has not been checked yet",
                "wait until the node is Healthy, and a moment more",
            ),
            Trust::Unchecked => (severity, "the node's FenceDevice has never passed a check", fix),
        };
        let colon = if device.problem.is_empty() { "" } else { ": " };
        self.find(severity, Devices, summary, fix)
            .seen(format!("FenceDevice {}{colon}{}", device.name, device.problem));
    }
}

fn fix_for(reason: &str) -> &'static str {
    match reason {
        "SecretMissing" | "SecretInvalid" => "create or correct its Secret, in the namespace fencepost",
        "Unreachable" => "check its address, the BMC's power, and the route from the aggregator's pods",
        "CertificateRejected" | "TLSFailed" => {
            "give it the BMC's CA in caSecret, or pin the certificate in certSHA256"
        }
        "LoginRejected" | "NotPermitted" => {
            "correct the password in its Secret, and give that account power control"
        }
        "AgentMissing" => {
            "check the agent's name, and set aggregator.image.tag to the one that ends in -fence-agents"
        }
        "WrongMachine" | "ReadsOff" | "SharedMachine" => {
            "correct its address or plug with `kubectl edit fencedevice NAME`"
        }
        _ => "fix what the check saw; the device is checked again by itself",
    }
}
