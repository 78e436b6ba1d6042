//! What people do during the storm, and the little that they must do after it.

use std::sync::Arc;
use std::time::Duration;

use fencepost_core::incident::{Record, Requests};
use fencepost_core::node::Maintenance;
use fencepost_core::policy::{Method, Mode, Pause, Policy};
use fencepost_core::timing::Profile;
use fencepost_core::watchdog::ArmingPhase;

use crate::clock::Clock;
use crate::cluster::api::{Incident, RepairLease};
use crate::cluster::power::Cause;
use crate::replica::REPLICAS;
use crate::runtime::{Millis, Pid, SECOND};
use crate::setup::repair_rules;
use crate::weather::Deed;
use crate::world::{Host, World};

impl World {
    pub fn operate(&mut self, deed: Deed, host: Host, length: Millis) {
        if self.now < self.api.down_until {
            return;
        }
        match deed {
            Deed::ReplaceNode => self.replace_node(host),
            Deed::EditPolicy => self.edit_policy(host),
            Deed::EditRights => self.api.rights += 1,
            Deed::Upgrade => self.upgrade(length),
            Deed::Pause => {
                let now = Clock::new(&mut self.rng, self.now, 0).now(self.now);
                let pause = Pause::Until(now.wall + Duration::from_millis(length));
                match self.rng.u8(..3) {
                    0 => self.api.nodes.edit(host, |node| node.facts.pause = pause),
                    1 => self.change_policy(host, |policy| policy.pause = pause),
                    _ => drop(self.api.pause.put((), pause)),
                }
            }
            Deed::Maintain => self.maintain(host, length),
            Deed::TakeLease if self.api.repair_leases.get(&host).is_some_and(|it| self.now < it.until) => {}
            Deed::TakeLease => {
                drop(self.api.repair_leases.put(host, RepairLease { holder: None, until: self.now + length }))
            }
            Deed::Fence => self.order(host, |requests| requests.fence = true),
            Deed::Confirm => {
                // An honest operator pulls the plug first.
                self.change_power(host, Cause::Nature, |machine| machine.chassis_on = false);
                self.after(length, Pid::NATURE, move |world| world.revive(host));
                let boot = self.api.nodes.get(&host).map(|node| node.facts.boot.clone());
                self.order(host, |requests| requests.confirmed_boot = boot);
            }
            Deed::Abort => self.abort(host),
            Deed::PressPowerButton => self.switch_on_by_hand(host),
        }
    }

    fn order(&mut self, host: Host, order: impl FnOnce(&mut Requests)) {
        if let Some(name) = self.api.open_incident(host).map(|(name, _)| name.clone()) {
            self.api.incidents.edit(name, |incident| order(&mut incident.requests));
        } else if let Some(node) = self.api.nodes.get(&host) {
            let (name, mut incident) = self.api.next_incident(host, &node.facts.uid);
            order(&mut incident.requests);
            let uid = self.api.uid();
            self.api.incidents.put(name, Incident { uid, ..incident });
        }
    }

    fn abort(&mut self, host: Host) {
        let Some((name, incident)) = self.api.open_incident(host) else { return };
        let (name, has_finalizer) = (name.clone(), incident.record.as_ref().is_some_and(Record::has_changes));
        match self.chance(70) {
            true => self.api.incidents.edit(name, |incident| incident.requests.abort = true),
            false if has_finalizer => {
                self.api.incidents.edit(name, |incident| incident.requests.deleted = true)
            }
            false => self.api.incidents.remove(&name),
        }
        self.end_proofs(host);
    }

    /// Deleting a Node has Kubernetes delete its pods, so it is done only where that is safe.
    fn replace_node(&mut self, host: Host) {
        let kubelet = self.machines[host].boot.as_ref().map(|boot| boot.kubelet);
        if kubelet.is_none() {
            self.tell(host, "   its Node is deleted");
            self.api.nodes.remove(&host);
            self.api.agent_pods.remove(&host);
            self.pods_on(host).iter().for_each(|pod| self.api.pods.remove(pod));
        } else if self.api_answers(host) {
            self.tell(host, "   it registers again, under a new UID");
            self.register(host);
        }
    }

    fn change_policy(&mut self, host: Host, change: impl FnOnce(&mut Policy)) {
        let key = self.setup.policy_of(host);
        self.api.policies.edit(key, |stored| change(Arc::make_mut(&mut stored.policy)));
        match self.policy_of(host).mode {
            Mode::Observe => drop(self.truth.observing.entry(key).or_insert(self.now)),
            Mode::Enforce => drop(self.truth.observing.remove(&key)),
        }
    }

    fn edit_policy(&mut self, host: Host) {
        let mut policy = self.policy_of(host).clone();
        match self.rng.u8(..3) {
            _ if policy.mode == Mode::Observe => policy.mode = Mode::Enforce,
            0 => policy.mode = Mode::Observe,
            1 if self.setup.repairs && self.rng.bool() => policy.repair = repair_rules(&mut self.rng),
            1 => policy.methods = self.setup.methods(&mut self.rng),
            _ => {
                let profiles = [Profile::Fast, Profile::Balanced, Profile::Balanced, Profile::Cautious];
                policy.timing = self.setup.timing(profiles[self.rng.usize(..profiles.len())]);
            }
        }
        let Policy { mode, methods, timing, .. } = &policy;
        self.tell(
            None,
            format!("   the policy is {mode:?} by {methods:?}, down after {:?}", timing.down_after),
        );
        self.change_policy(host, |stored| *stored = policy);
    }

    /// Replaces the replicas one after the other, and every agent's pod.
    fn upgrade(&mut self, length: Millis) {
        self.api.rights += u64::from(self.rng.bool());
        for slot in 0..REPLICAS {
            self.after(slot as u64 * length / 2, Pid::NATURE, move |world| {
                let is_ready = |other: usize| {
                    let replica = &world.replicas[other];
                    world.is_alive(replica.pid)
                        && !replica.told_to_stop
                        && replica.deaf_until + 3 * SECOND < world.now
                };
                world.replicas[slot].told_to_stop |= (0..REPLICAS).all(is_ready);
            });
        }
        for host in 0..self.machines.len() {
            let delay = self.rng.u64(..=length);
            self.after(delay, Pid::NATURE, move |world| {
                world.api.agent_pods.edit(host, |pod| pod.terminating = true)
            });
        }
    }

    fn maintain(&mut self, host: Host, length: Millis) {
        if self.rng.bool() {
            self.api.nodes.edit(host, |node| node.facts.maintenance = Some(Maintenance::Kured));
            self.after(length, Pid::NATURE, move |world| {
                world.api.nodes.edit(host, |node| node.facts.maintenance = None)
            });
        }
        if let Some(kubelet) = self.machines[host].boot.as_ref().map(|boot| boot.kubelet) {
            self.ask_agent_to_stop(host);
            self.pause(kubelet, length / 4);
            self.after(length / 4, Pid::NATURE, move |world| world.reboot(host));
        }
    }

    /// Once the faults have stopped, the operator does only what nature or an incident's message calls for.
    pub fn tidy_up(&mut self) {
        for host in 0..self.machines.len() {
            let incident = self.api.open_incident(host).map(|(name, row)| (name.clone(), row.clone()));
            let blocked =
                incident.as_ref().and_then(|(_, incident)| incident.blocked.as_ref()).map(|it| it.reason);
            let left_off = self.truth.nodes[host].left_off || blocked == Some("StaysOff");
            match self.machines[host].stopped_by {
                Some(Cause::Fencepost { late: false }) if !left_off => {}
                Some(_) => {
                    self.truth.nodes[host].left_off = false;
                    self.switch_on_by_hand(host);
                }
                None if blocked == Some("NeverStopped") => self.reboot(host),
                None => {}
            }
            let is_refused = |reason| {
                !matches!(reason, "PowerOffPending" | "StaysOff" | "NeverStopped" | "RecoveryOverdue")
            };
            if let Some((name, incident)) = incident.filter(|_| blocked.is_some_and(is_refused))
                && incident.requests.fence
                && !incident.requests.abort
            {
                self.tell(host, "the operator gives up the fence that they asked for");
                self.api.incidents.edit(name, |incident| incident.requests.abort = true);
            }
        }
    }

    /// What is not yet as it would be had nothing happened.
    pub fn unsettled(&self) -> Option<(Option<Host>, &'static str)> {
        let of_machine = |host: Host| {
            let (node, boot) = (self.api.nodes.get(&host), self.machines[host].boot.as_ref());
            let policy = self.policy_of(host);
            let wants_watchdog = self.setup.watchdogs
                && self.machines.len() >= 3
                && policy.mode == Mode::Enforce
                && policy.methods.contains(&Method::Watchdog);
            let is_armed =
                self.api.watchdogs.get(&host).is_some_and(|it| it.arming.phase == ArmingPhase::Armed);
            let problems = [
                (boot.is_none() || node.is_none(), "is still off"),
                (self.api.open_incident(host).is_some(), "still has an open incident"),
                (node.is_some_and(|node| node.is_marked()), "still has a taint or a cordon"),
                (
                    self.api.remediations.rows.values().any(|it| it.host == host),
                    "still has a remediation object",
                ),
                (wants_watchdog && !is_armed, "is not armed again"),
                (
                    boot.is_some_and(|boot| boot.timer.fires_at.is_some() != wants_watchdog),
                    "has its watchdog wrong",
                ),
            ];
            problems.into_iter().find_map(|(holds, problem)| holds.then_some((Some(host), problem)))
        };
        let running: usize =
            self.machines.iter().filter_map(|it| it.boot.as_ref()).map(|boot| boot.pods.len()).sum();
        let workloads = (running != self.setup.workloads).then_some((None, "a workload still does not run"));
        (0..self.machines.len()).find_map(of_machine).or(workloads)
    }
}
