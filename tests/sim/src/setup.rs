//! What a seed makes of a cluster, before anything goes wrong.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;
use fencepost_core::timing::{Profile, Transport};
use fencepost_proto::names;
use fencepost_sim::apiserver::Kind;
use serde_json::json;

use crate::cluster::api::Api;
use crate::cluster::kubernetes;
use crate::cluster::machine::Machine;
use crate::cluster::network::Network;
use crate::cluster::power::{self, Switch, SwitchId, Trouble};
use crate::cluster::storage::{Layout, Storage};
use crate::faults::{self, Fault};
use crate::policy::Policy;
use crate::promises::{NodeTruth, Truth};
use crate::replica;
use crate::runtime::{Millis, Pid, Runtime, SECOND};
use crate::world::{Host, World, name};

/// The seeds that have Ceph. The others draw no number for it, so a change to its model leaves their runs alone.
pub const CEPH_EVERY: u64 = 5;

pub struct Setup {
    pub nodes: usize,
    pub zones: usize,
    pub control_plane_nodes: usize,
    pub policies: usize,
    pub workloads: usize,
    pub transport: Transport,
    pub profile: Profile,
    pub watchdogs: bool,
    pub repairs: bool,
    pub replicas_on_nodes: bool,
    pub virtual_machines: bool,
    pub ceph: Option<Layout>,
    /// The longest that a busy replica waits for an answer that has arrived.
    pub latency: Millis,
    pub boot_time: Range<Millis>,
    pub power_off_time: Millis,

    /// Each run has only some kinds of fault, so that none is always masked by another.
    pub faults: Vec<Fault>,
    /// None of its faults may cost a node its power.
    pub is_gentle: bool,
    pub fault_period: Range<Millis>,
    pub mean_gap: Millis,
}

pub fn weighted<T: Copy>(rng: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut left = rng.u32(..choices.iter().map(|(weight, _)| weight).sum::<u32>());
    let mut reached =
        choices.iter().skip_while(|(weight, _)| left.checked_sub(*weight).map(|rest| left = rest).is_some());
    reached.next().expect("the draw is below the sum").1
}

impl Setup {
    fn new(rng: &mut Rng, nodes: Option<usize>) -> Self {
        let sizes = [
            (60, (2, 2)),
            (380, (3, 3)),
            (170, (4, 4)),
            (290, (5, 5)),
            (93, (6, 12)),
            (6, (13, 50)),
            (1, (51, 200)),
        ];
        let (least, most) = weighted(rng, &sizes);
        let nodes = nodes.unwrap_or(rng.usize(least..=most));
        let transport = weighted(rng, &[(9, Transport::Grpc), (1, Transport::ConfigMap)]);
        let (faults, is_gentle) = faults::pick_faults(rng);
        let watchdogs = transport == Transport::Grpc && rng.bool();
        let (calm, short) = (rng.u64(10 * SECOND..40 * SECOND), if watchdogs { 2 } else { 12 });
        Self {
            nodes,
            zones: rng.usize(1..=3),
            control_plane_nodes: weighted(rng, &[(2, 0), (1, 3)]),
            policies: weighted(rng, &[(4, 1), (1, 2)]),
            workloads: (2 * nodes).min(16),
            transport,
            profile: weighted(rng, &[(3, Profile::Fast), (6, Profile::Balanced), (1, Profile::Cautious)]),
            watchdogs,
            repairs: faults.contains(&Fault::Illness) || (is_gentle && rng.bool()),
            replicas_on_nodes: rng.bool(),
            virtual_machines: !watchdogs && faults.contains(&Fault::Suspend) && rng.bool(),
            ceph: None,
            latency: weighted(rng, &[(1, 10), (2, 40), (1, 120)]),
            boot_time: weighted(rng, &[(1, 1), (1, 10)]) * SECOND
                ..weighted(rng, &[(2, 12), (1, 60)]) * SECOND,
            power_off_time: weighted(rng, &[(3, 100), (1, 4 * SECOND)]),
            faults,
            is_gentle,
            fault_period: calm..calm + weighted(rng, &[(short, 60), (7, 120), (1, 420)]) * SECOND,
            mean_gap: weighted(rng, &[(2, 4), (2, 10), (1, 25)]) * SECOND,
        }
    }

    fn add_ceph(&mut self, rng: &mut Rng) {
        self.ceph = Some(Layout::random(rng));
        if !self.is_gentle {
            self.faults.extend(faults::pick_storage_faults(rng));
        }
    }

    pub fn policy_of(&self, host: Host) -> usize {
        host % self.policies
    }

    fn switches(&self, rng: &mut Rng, host: Host) -> Vec<Switch> {
        let (is_taken_on_trust, has_chassis, lies_off) = (rng.u8(..10) > 0, rng.u8(..5) > 0, rng.bool());
        let switch = |what: &str, level, kind| {
            let is_bmc = matches!(kind, power::Kind::Bmc { .. });
            Switch {
                name: format!("{}-{what}", name(host)),
                level,
                kind,
                is_taken_on_trust: is_taken_on_trust && !is_bmc,
                trouble: None,
                lie: match kind {
                    power::Kind::Bmc { .. } if lies_off => Trouble::FalseOff,
                    // Most are given `trustPowerOff`, which is their operator's word that they are never stuck.
                    power::Kind::Hypervisor if has_chassis => Trouble::Slow,
                    _ => Trouble::Stuck,
                },
                changing_until: 0,
            }
        };
        let bmc = |of| switch("bmc", 1, power::Kind::Bmc { of, has_chassis });
        let outlet = |what, level| switch(what, level, power::Kind::Outlet { on: true });
        match rng.u8(..20) {
            _ if self.virtual_machines => vec![switch("vm", 1, power::Kind::Hypervisor)],
            0 => Vec::new(),
            1 => vec![bmc((host + 1) % self.nodes)],
            2..6 => vec![outlet("a", 1), outlet("b", 1)],
            6..9 => vec![bmc(host), outlet("a", 2)],
            _ => vec![bmc(host)],
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, zones, profile, transport, faults, .. } = self;
        write!(f, "{nodes} nodes in {zones} zones, {profile:?} over {transport:?}, with {faults:?}")?;
        self.ceph.map_or(Ok(()), |layout| write!(f, ", and Ceph: {layout:?}"))
    }
}

impl World {
    pub fn new(runtime: Runtime, seed: u64, nodes: Option<usize>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut setup = Setup::new(&mut rng, nodes);
        if seed.is_multiple_of(CEPH_EVERY) {
            setup.add_ceph(&mut rng);
        }
        Self {
            now: 0,
            machines: (0..setup.nodes).map(|host| Machine::new(setup.switches(&mut rng, host))).collect(),
            policies: (0..setup.policies).map(|pool| Policy::random(&mut rng, &setup, pool)).collect(),
            truth: Truth { nodes: vec![NodeTruth::default(); setup.nodes], ..Truth::default() },
            network: Network::default(),
            api: Api::default(),
            storage: Storage::default(),
            replicas: Default::default(),
            timeline: Vec::new(),
            violation: None,
            is_in_trial: false,
            logged: Vec::new(),
            rng,
            runtime,
            setup,
        }
    }

    pub fn begin(&mut self) {
        self.install();
        match self.setup.ceph {
            Some(layout) => self.install_ceph(layout),
            None => self.create_volumes(),
        }
        for host in 0..self.machines.len() {
            self.boot_within(host, 0);
            for (place, switch) in self.machines[host].switches.clone().into_iter().enumerate() {
                self.create(Kind::FenceDevice, switch.device(SwitchId(host, place)));
            }
        }
        self.spawn(Pid::WORLD, kubernetes::controllers);
        self.spawn(Pid::WORLD, replica::deploy);
        self.spawn(Pid::WORLD, faults::run);
    }

    fn install(&mut self) {
        let ours = |name| json!({"namespace": names::NAMESPACE, "name": name});
        self.create(Kind::Namespace, json!({"metadata": {"name": names::NAMESPACE}}));
        self.create(
            Kind::Secret,
            json!({"metadata": ours(names::CA), "data": {"lease.key": "a".repeat(44)}}),
        );
        for kind in [Kind::ServiceAccount, Kind::Role, Kind::RoleBinding] {
            self.create(kind, json!({"metadata": ours(names::AGENT)}));
        }
        for kind in [Kind::ClusterRole, Kind::ClusterRoleBinding] {
            self.create(kind, json!({"metadata": {"name": names::AGENT}}));
        }
        self.create(Kind::RebootTemplate, json!({"metadata": {"name": "reboot"}, "spec": {"template": {}}}));
        for pool in 0..self.policies.len() {
            let policy =
                json!({"metadata": {"name": Policy::name(pool)}, "spec": self.policies[pool].spec()});
            self.create(Kind::NodePolicy, policy);
        }
    }
}
