//! The kubelet, and the controllers that decide when a workload runs again.

use fencepost_core::ids::NodeUid;
use fencepost_core::node::{NodeFacts, Readiness};

use super::api::{AgentPod, Node, Pod};
use super::power::system_uuid;
use crate::runtime::{Millis, SECOND, Task};
use crate::world::{Host, World, name};

const LEASE_RENEWAL: Millis = 10 * SECOND;
const NODE_MONITOR_GRACE: Millis = 50 * SECOND;

/// It writes its Lease before it starts a pod. Its status, which holds the boot ID, may come later.
pub async fn kubelet(task: Task, host: Host) {
    let mut renewed_at = None;
    loop {
        task.sleep_between(SECOND / 2, 3 * SECOND).await;
        let mut world = task.world();
        if !world.api_answers(host) {
            continue;
        }
        if world.api.nodes.get(&host).is_none() {
            world.register(host);
        }
        let now = world.now;
        if renewed_at.is_none_or(|at| now - at >= LEASE_RENEWAL - 2 * SECOND) {
            renewed_at = Some(now);
            world.truth.nodes[host].lease_renewed_at = now;
            world.api.kubelet_leases.put(host, now.to_string().into());
        }
        world.post_status(host);
        if world.setup.repairs {
            world.post_vitals(host);
        }
        world.sync_pods(host);
        world.sync_agent_pod(host);
    }
}

pub async fn controllers(task: Task) {
    loop {
        task.sleep_between(100, 2 * SECOND).await;
        let mut world = task.world();
        if world.now >= world.api.down_until {
            world.monitor_nodes();
            world.note_the_unwell();
            world.collect_pods();
            world.replace_pods();
        }
    }
}

/// A Deployment replaces a pod as soon as it is terminating. The others are StatefulSets, which wait until it is gone.
pub fn is_deployment(workload: usize) -> bool {
    workload % 2 == 1
}

impl World {
    pub fn register(&mut self, host: Host) {
        let facts = NodeFacts {
            name: name(host),
            uid: NodeUid::from(format!("{}-uid{}", name(host), self.api.uid())),
            boot: self.boot_of(host).id.clone(),
            zone: format!("z{}", host % self.setup.zones + 1),
            has_address: true,
            ready: Readiness::True,
            system_uuid: Some(system_uuid(host)),
            control_plane: host < self.setup.control_plane_nodes,
            ..NodeFacts::default()
        };
        self.truth.hosts.insert(facts.uid.clone(), host);
        self.api.nodes.put(host, Node { facts, contained: false, out_of_service: false, cordoned: false });
    }

    fn post_status(&mut self, host: Host) {
        let Some((node, boot)) = self.api.nodes.get(&host).zip(self.machines[host].boot.as_ref()) else {
            return;
        };
        if node.facts.boot == boot.id && node.facts.ready == Readiness::True {
            return;
        }
        let boot = boot.id.clone();
        if self.chance(60) {
            self.api.nodes.edit(host, |node| (node.facts.boot, node.facts.ready) = (boot, Readiness::True));
        }
    }

    fn sync_pods(&mut self, host: Host) {
        let bound = self.api.pods.rows.iter().filter(|(_, pod)| pod.host == host);
        let (ending, wanted): (Vec<_>, Vec<_>) =
            bound.map(|(uid, pod)| (*uid, pod.terminating)).partition(|(_, terminating)| *terminating);
        self.boot_of(host).pods.retain(|running| wanted.contains(&(*running, false)));
        for (uid, _) in ending {
            self.api.pods.remove(&uid);
        }
        for (uid, _) in wanted {
            if !self.boot_of(host).pods.contains(&uid) {
                self.boot_of(host).pods.push(uid);
                self.check_single_copy(host, uid);
            }
        }
    }

    fn sync_agent_pod(&mut self, host: Host) {
        let running = self.boot_of(host).agent.is_some();
        match self.api.agent_pods.get(&host).cloned() {
            Some(pod) if pod.terminating && running => self.ask_agent_to_stop(host),
            Some(pod) if !pod.terminating && !running => self.start_agent(host, pod.uid.clone()),
            Some(pod) if !pod.terminating => {}
            _ => {
                let uid = format!("agent{}", self.api.uid()).into();
                self.api.agent_pods.put(host, AgentPod { uid, terminating: false });
            }
        }
    }

    fn monitor_nodes(&mut self) {
        let silent_since = |host: Host| self.truth.nodes[host].lease_renewed_at.max(self.api.down_until);
        let lost = self.api.nodes.rows.iter().filter(|(host, node)| {
            node.facts.ready != Readiness::Unknown && self.now - silent_since(**host) >= NODE_MONITOR_GRACE
        });
        for host in lost.map(|(host, _)| *host).collect::<Vec<_>>() {
            self.api.nodes.edit(host, |node| node.facts.ready = Readiness::Unknown);
        }
    }

    /// The out-of-service taint evicts, and once the node is not ready it deletes by force.
    fn collect_pods(&mut self) {
        let tainted = self.api.pods.rows.iter().filter_map(|(uid, pod)| {
            let node = self.api.nodes.get(&pod.host).filter(|node| node.out_of_service)?;
            Some((*uid, pod.terminating && node.facts.ready != Readiness::True))
        });
        for (uid, by_force) in tainted.collect::<Vec<_>>() {
            match by_force {
                true => self.api.pods.remove(&uid),
                false => self.api.pods.edit(uid, |pod| pod.terminating = true),
            }
        }
    }

    fn replace_pods(&mut self) {
        for workload in 0..self.setup.workloads {
            if self.api.pods.rows.values().any(|pod| pod.workload == workload && !pod.replaced) {
                continue;
            }
            let schedulable = self.api.nodes.rows.iter().filter(|(_, node)| {
                let tainted = node.is_marked() || node.facts.maintenance.is_some();
                !tainted && node.facts.ready == Readiness::True
            });
            let schedulable: Vec<_> = schedulable.map(|(host, _)| *host).collect();
            if let Some(host) = self.rng.choice(schedulable) {
                let uid = self.api.uid();
                self.truth.workloads.insert(uid, workload);
                self.api.pods.put(uid, Pod { workload, host, terminating: false, replaced: false });
            }
        }
    }

    pub fn terminate_pod(&mut self, uid: u64) {
        self.api.pods.edit(uid, |pod| (pod.terminating, pod.replaced) = (true, is_deployment(pod.workload)));
    }

    pub fn pods_on(&self, host: Host) -> Vec<u64> {
        self.api.pods.rows.iter().filter(|(_, pod)| pod.host == host).map(|(uid, _)| *uid).collect()
    }
}
