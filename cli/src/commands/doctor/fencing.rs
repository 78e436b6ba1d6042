//! The checks of whether a node that had died could be fenced: its methods, its policy and the budget.

use fencepost_proto::v1::{Device, Incident};

use super::Snapshot;
use super::report::Check::{Budget, Devices, Incidents, Policies, Watchdogs};
use super::report::Finding;
use super::report::Severity::{self, Note, Problem, Warning};
use crate::node_details::NodeDetails;

pub fn check(snapshot: &Snapshot) -> Vec<Finding> {
    let of_node = |it: &NodeDetails| {
        let obstacle = obstacle(it);
        // A node that is left alone on purpose needs no method.
        let is_exempt = obstacle.as_ref().is_some_and(|finding| finding.severity == Warning);
        let methods = if is_exempt { Vec::new() } else { methods(it) };
        methods.into_iter().chain(policy(it)).chain(obstacle)
    };
    snapshot.nodes.iter().flat_map(of_node).chain(snapshot.open_incidents.iter().map(incident)).collect()
}

fn methods(it: &NodeDetails) -> Vec<Finding> {
    let (name, facts) = (&it.node.name, &it.facts);
    let severity = if it.working_methods().is_empty() { Problem } else { Warning };
    let mut findings = Vec::new();
    if it.uses("Power") && facts.devices.is_empty() {
        let fix = "create one for its BMC (`kubectl explain fencedevice.spec`), or list Watchdog in its policy's fencing.methods";
        findings.push(Finding::new(severity, Devices, "the node has no FenceDevice", fix).on(name));
    } else if it.uses("Power") {
        findings.extend(facts.devices.iter().filter_map(|own| device(name, own, severity)));
    }
    if !facts.watchdog_problem.is_empty() {
        let fix = "fix what was seen; a watchdog needs the chart value watchdog.device, and ports.agent (TCP 9741) \
                   open between the nodes; `kubectl get nodewatchdogs` follows the arming";
        let finding = Finding::new(severity, Watchdogs, "the node's watchdog cannot be relied on", fix);
        findings.push(finding.at(name, &facts.watchdog_problem));
    }
    if it.uses("UnsafeAssumeOff") {
        let summary = "UnsafeAssumeOff would release the node's pods with no proof";
        let fix = "take it out of fencing.methods, unless every workload there fences itself";
        findings.push(Finding::new(Warning, Policies, summary, fix).on(name));
    }
    findings
}

fn device(node: &str, device: &Device, severity: Severity) -> Option<Finding> {
    let device_fix = fix_for(&device.reason);
    let (severity, summary, fix) = match device.trust.as_str() {
        "Verified" if device.identified => return None,
        "Verified" => (
            severity,
            "the node's FenceDevice is not used: it shows no identity, and no drill has shown that it switches this machine",
            "run `fencepost drill NODE` once for each such level, or set unsafeSkipIdentityCheck on the device",
        ),
        "Wrong" => (severity, "the node's FenceDevice is marked wrong, and is never used", device_fix),
        "Failing" => (severity, "the node's FenceDevice fails its checks", device_fix),
        _ if device.problem.is_empty() => (
            severity,
            "the node's FenceDevice has not been checked yet",
            "wait until the node is Healthy, and a moment more",
        ),
        _ => (severity, "the node's FenceDevice has never passed a check", device_fix),
    };
    let problem = if device.problem.is_empty() { String::new() } else { format!(": {}", device.problem) };
    Some(
        Finding::new(severity, Devices, summary, fix)
            .at(node, &format!("FenceDevice {}{problem}", device.name)),
    )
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

fn policy(it: &NodeDetails) -> Vec<Finding> {
    let (name, policy) = (&it.node.name, &it.node.policy);
    let overlaps = it.facts.overridden.iter().map(|other| {
        let both = format!("the policies {policy} and {} both select the node", other.policy);
        if other.same_priority {
            let summary = format!("{both}, and {policy} wins only by being older");
            Finding::new(Warning, Policies, &summary, "give one a higher priority, or narrow a nodeSelector")
        } else {
            let summary = format!("{both}, and {policy} wins by its priority");
            Finding::new(Note, Policies, &summary, "nothing, if that is meant; policies are not merged")
        }
    });
    let observed = it.is_observed().then(|| match policy.as_str() {
        "" => {
            let fix = "try `fencepost drill NODE`, and then create a NodePolicy with `mode: Enforce`";
            Finding::new(Note, Policies, "no policy selects the node, so it is only observed", fix)
        }
        _ => {
            let fix = "try `fencepost drill NODE`, and then set the policy's `mode: Enforce`";
            Finding::new(Note, Policies, &format!("the policy {policy} is in Observe mode"), fix)
        }
    });
    overlaps.chain(observed).map(|finding| finding.on(name)).collect()
}

fn obstacle(it: &NodeDetails) -> Option<Finding> {
    let (name, obstacle) = (&it.node.name, it.facts.obstacle.as_ref()?);
    let (severity, check, summary, fix) = match obstacle.reason.as_str() {
        "Excluded" | "Deleting" => {
            (Warning, Policies, "the node is left alone on purpose", "nothing, if that is meant")
        }
        "Paused" => (
            Problem,
            Policies,
            "fencing is paused",
            "`fencepost resume` with the node, --policy NAME or --all",
        ),
        "BreakerOpen" | "CoolingDown" => (
            Problem,
            Budget,
            "the breaker holds back every fence",
            "bring nodes back, and wait for budget.cooldown",
        ),
        "ControlPlane" => (
            Problem,
            Budget,
            "the cluster cannot do without the node",
            "wait for the other control-plane nodes, or add some; set the chart value externalEtcd if etcd runs \
             elsewhere; or label the node remediation.medik8s.io/exclude-from-remediation=true",
        ),
        _ => (
            Problem,
            Budget,
            "the budget has no room for a fence",
            "wait, or raise the limit in the policy's budget",
        ),
    };
    let ends =
        Some(&obstacle.ends_at).filter(|end| !end.is_empty()).map(|end| format!(" (room again at {end})"));
    let seen = obstacle.message.split(';').next().unwrap_or_default().to_owned() + &ends.unwrap_or_default();
    Some(Finding::new(severity, check, summary, fix).at(name, &seen))
}

fn incident(incident: &Incident) -> Finding {
    let fix = "`fencepost explain NODE` says what happens next";
    match incident.blocked_reason.as_str() {
        "NoProof" => Finding::new(Problem, Incidents, "the node's fence gets no proof", fix)
            .at(&incident.node, &incident.blocked),
        _ => Finding::new(Warning, Incidents, "the node has an open incident", fix)
            .at(&incident.node, &format!("{} is {}", incident.name, incident.phase)),
    }
}
