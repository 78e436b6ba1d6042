//! Reports come in; grants and assignments go out.

use std::rc::Rc;

use fencepost_core::cluster::Cluster;
use fencepost_core::ids::NodeUid;
use fencepost_core::node::NodeView;
use fencepost_core::report::Report;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::witness::Ward;
use fencepost_core::watchdog::{ArmingPhase, holder};

use crate::agent::{Assignment, Offer};
use crate::clock::millis;
use crate::runtime::{Millis, Pid, SECOND};
use crate::world::{Host, World};

const RESEND_AFTER: Millis = SECOND;

pub struct Heartbeat {
    pub from: Host,
    pub agent: Pid,
    pub made_at: Millis,
    pub report: Report,
    pub wants_lease: bool,
    pub assignment: Rc<Assignment>,
}

/// The newest report that reached a replica from one machine.
#[derive(Clone)]
pub struct Heard {
    pub at: Millis,
    pub heartbeat: Rc<Heartbeat>,
}

impl World {
    pub fn take_report(&mut self, slot: usize, heartbeat: &Rc<Heartbeat>) {
        let (now, mono, from) = (self.now, self.mono(slot), heartbeat.from);
        let replica = &mut self.replicas[slot];
        let Some(node) = replica.mirror.api.nodes.get(&from).cloned() else { return };
        if replica.heard[from].as_ref().is_none_or(|heard| heard.heartbeat.made_at < heartbeat.made_at) {
            replica.heard[from] = Some(Heard { at: now, heartbeat: heartbeat.clone() });
        }
        let stale = replica.cluster.hear(&node.facts.uid, heartbeat.report.clone(), mono).is_err();
        if replica.term(now).is_some() {
            let lease_issuer = replica.cluster.lease_issuer.as_mut().filter(|_| heartbeat.wants_lease);
            let granted = lease_issuer.is_some_and(|lease_issuer| lease_issuer.grant(&node.facts.uid, mono));
            let behind = replica.sent[from].as_ref().is_none_or(|(sent, at)| {
                now - at >= RESEND_AFTER
                    && !Rc::ptr_eq(sent, &heartbeat.assignment)
                    && *sent != heartbeat.assignment
            });
            let outdated = std::mem::take(&mut replica.outdated[from]);
            if granted {
                let asked_at = Mono::from_boot(heartbeat.report.uptime);
                let host = replica.host;
                self.carry(host, from, heartbeat.agent, move |world| world.leader_granted(from, asked_at));
            }
            if behind || outdated {
                self.assign(slot, from, behind);
            }
        }
        if stale {
            self.tell_once(from, "a report is dropped as stale");
        }
    }

    pub(super) fn assign_all(&mut self, slot: usize) {
        if std::mem::take(&mut self.replicas[slot].reassign) {
            (0..self.machines.len()).for_each(|host| self.assign(slot, host, false));
        }
    }

    fn assign(&mut self, slot: usize, to: Host, even_if_sent: bool) {
        let replica = &mut self.replicas[slot];
        let node = replica.mirror.api.nodes.get(&to).and_then(|node| replica.cluster.node(&node.facts.uid));
        let leading = replica.term(self.now).is_some() && replica.cluster.is_synced();
        let Some((node, heard)) = node.zip(replica.heard[to].as_ref()).filter(|_| leading) else {
            return replica.sent[to] = None;
        };
        let assignment = Rc::new(assignment(&replica.cluster, node));
        if even_if_sent || replica.sent[to].as_ref().is_none_or(|(sent, _)| *sent != assignment) {
            let (host, agent) = (replica.host, heard.heartbeat.agent);
            replica.sent[to] = Some((assignment.clone(), self.now));
            self.carry(host, to, agent, move |world| world.obey(to, assignment));
        }
    }
}

fn assignment(cluster: &Cluster, node: &NodeView) -> Assignment {
    let uid = &node.facts.uid;
    let targets = || node.targets.iter().filter_map(|uid| cluster.node(uid));
    let report_interval = targets().chain([node]).map(|node| node.policy.timing.report_interval()).min();
    let arming = cluster.armings.get(uid).filter(|arming| arming.phase != ArmingPhase::Disarmed);
    let revocation = |holder: &NodeUid| cluster.lease_issuer.as_ref()?.revocation_id(holder);
    Assignment {
        report_interval: millis(report_interval.unwrap_or_default()),
        targets: targets()
            .map(|it| (it.facts.uid.clone(), millis(it.policy.timing.probe_interval)))
            .collect(),
        arming: arming.map(|arming| Offer {
            node: uid.clone(),
            boot: arming.boot.clone(),
            pod: arming.pod.clone(),
            arming: holder::Arming {
                generation: arming.generation,
                armed: arming.phase == ArmingPhase::Armed,
                terms: arming.terms,
                witnesses: arming.witnesses.iter().cloned().collect(),
            },
        }),
        wards: (cluster.armings.iter().filter(|(_, arming)| arming.witnesses.contains(uid)))
            .map(|(holder, arming)| Ward {
                holder: holder.clone(),
                generation: arming.generation,
                terms: arming.terms,
                revocation: revocation(holder),
            })
            .collect(),
    }
}
