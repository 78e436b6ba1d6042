//! What a seed makes of a cluster, before anything goes wrong.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use fencepost_core::budget::BreakerState;
use fencepost_core::policy::{AfterRelease, Budget, Limit, Method, Mode, Policy};
use fencepost_core::repair::{ConditionRule, HeartbeatRule, Remedy, RepairStep, Rules, TemplateRef};
use fencepost_core::timing::{Profile, Timing, Transport};

use crate::clock::Clock;
use crate::cluster::api::{Api, NodePolicy};
use crate::cluster::illness::{BEAT_EVERY, CONDITION, HEARTBEAT};
use crate::cluster::kubernetes;
use crate::cluster::machine::Machine;
use crate::cluster::network::Network;
use crate::cluster::power::{Kind, Switch};
use crate::promises::{NodeTruth, Truth};
use crate::replica::{self, REPLICAS, Replica};
use crate::runtime::{MINUTE, Millis, Pid, Runtime, SECOND};
use crate::weather::{self, Fault};
use crate::world::{Host, World, name};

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
    /// How often the leader gets round to judging.
    pub tick: Millis,
    /// How long an incident waits for its turn until the budget admits it, as it does among thousands.
    pub rest: Millis,
    pub boot_time: Range<Millis>,
    pub power_off_time: Millis,

    /// Each run has only some kinds of fault, so that none is always masked by another.
    pub faults: Vec<Fault>,
    /// None of its faults may cost a node its power.
    pub is_gentle: bool,
    pub storm: Range<Millis>,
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
        let (faults, is_gentle) = weather::pick_faults(rng);
        Self {
            nodes,
            zones: rng.usize(1..=3),
            control_plane_nodes: weighted(rng, &[(2, 0), (1, 3)]),
            policies: weighted(rng, &[(4, 1), (1, 2)]),
            workloads: (2 * nodes).min(16),
            transport,
            profile: weighted(rng, &[(2, Profile::Fast), (6, Profile::Balanced), (2, Profile::Cautious)]),
            watchdogs: transport == Transport::Grpc && rng.bool(),
            repairs: faults.contains(&Fault::Illness) || (is_gentle && rng.bool()),
            replicas_on_nodes: rng.bool(),
            tick: weighted(rng, &[(1, 100), (1, 250), (4, 500)]),
            rest: if rng.get_seed().is_multiple_of(8) { 5 * SECOND } else { 0 },
            boot_time: weighted(rng, &[(1, 1), (1, 10)]) * SECOND
                ..weighted(rng, &[(2, 12), (1, 60)]) * SECOND,
            power_off_time: weighted(rng, &[(3, 100), (1, 4 * SECOND)]),
            faults,
            is_gentle,
            storm: rng.u64(20 * SECOND..100 * SECOND)..8 * MINUTE,
            mean_gap: weighted(rng, &[(1, 5), (2, 15), (2, 40)]) * SECOND,
        }
    }

    pub fn policy_of(&self, host: Host) -> usize {
        host % self.policies
    }

    pub fn timing(&self, profile: Profile) -> Timing {
        let timing = Timing::of(profile, self.transport);
        timing.slowed_for_transport().unwrap_or(timing)
    }

    pub fn methods(&self, rng: &mut Rng) -> Vec<Method> {
        use Method::{Power, UnsafeAssumeOff, Watchdog};
        let with: [(u32, &[Method]); 4] =
            [(5, &[Watchdog]), (3, &[Power, Watchdog]), (2, &[Watchdog, Power]), (1, &[Power])];
        let without: [(u32, &[Method]); 3] =
            [(18, &[Power]), (1, &[Power, UnsafeAssumeOff]), (1, &[UnsafeAssumeOff])];
        weighted(rng, if self.watchdogs { &with } else { &without }).to_vec()
    }

    fn policy(&self, rng: &mut Rng, key: usize) -> Policy {
        let seconds = |rng: &mut Rng, choices: &[(u32, u64)]| Duration::from_secs(weighted(rng, choices));
        Policy {
            name: Some(format!("policy{key}")),
            mode: weighted(rng, &[(12, Mode::Enforce), (1, Mode::Observe)]),
            timing: self.timing(self.profile),
            methods: self.methods(rng),
            after_release: weighted(rng, &[(6, AfterRelease::PowerOn), (1, AfterRelease::StayOff)]),
            budget: Budget {
                max_unhealthy: Limit::Percent(weighted(rng, &[(1, 49), (1, 100)])),
                max_at_once: Limit::Percent(weighted(rng, &[(1, 5), (1, 50)])),
                cooldown: seconds(rng, &[(1, 60), (2, 5)]),
                fences_per_hour: weighted(rng, &[(4, 10), (1, 2)]),
                fences_per_node_per_day: weighted(rng, &[(4, 3), (1, 1)]),
            },
            maintenance_grace: seconds(rng, &[(1, 1_800), (2, 20)]),
            healthy_for: seconds(rng, &[(2, 30), (1, 5)]),
            repair: if self.repairs { repair_rules(rng) } else { Rules::default() },
            ..Policy::defaults(self.transport)
        }
    }

    fn switches(&self, rng: &mut Rng, host: Host) -> Vec<Switch> {
        let switch = |what: &str, level, kind| Switch {
            name: format!("{}-{what}", name(host)),
            level,
            kind,
            trouble: None,
        };
        let bmc = |of| switch("bmc", 1, Kind::Bmc { of, changing_until: 0 });
        let outlet = |what, level| switch(what, level, Kind::Outlet { on: true });
        match rng.u8(..20) {
            0 => Vec::new(),
            1 => vec![bmc((host + 1) % self.nodes)],
            2..5 => vec![outlet("a", 1), outlet("b", 1)],
            5..8 => vec![bmc(host), outlet("a", 2)],
            _ => vec![bmc(host)],
        }
    }
}

pub fn repair_rules(rng: &mut Rng) -> Rules {
    let template = TemplateRef {
        kind: "RebootRemediationTemplate".to_owned(),
        name: "reboot".to_owned(),
        ..TemplateRef::default()
    };
    let ladder = [Remedy::Drain, Remedy::Template(template), Remedy::Fence];
    let chosen = weighted(rng, &[(4, 0b111), (1, 0b001), (1, 0b010), (1, 0b100), (1, 0b101), (2, 0b110)]);
    let remedies = ladder.into_iter().enumerate().filter(|(place, _)| chosen >> place & 1 == 1);
    let step = |(_, remedy)| {
        let timeout = (remedy != Remedy::Fence).then(|| Duration::from_secs(rng.u64(5..40)));
        RepairStep { remedy, timeout }
    };
    let bad = |status: &str| ConditionRule {
        type_: CONDITION.to_owned(),
        status: status.to_owned(),
        duration: Duration::from_secs(15),
    };
    Rules {
        conditions: vec![bad("True"), bad("Unknown")],
        heartbeats: vec![HeartbeatRule {
            annotation: HEARTBEAT.to_owned(),
            timeout: Duration::from_millis(5 * BEAT_EVERY),
        }],
        steps: remedies.map(step).collect(),
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { nodes, zones, profile, transport, faults, .. } = self;
        write!(f, "{nodes} nodes in {zones} zones, {profile:?} over {transport:?}, with {faults:?}")
    }
}

impl World {
    pub fn new(runtime: Runtime, seed: u64, nodes: Option<usize>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::new(&mut rng, nodes);
        let mut truth = Truth { nodes: vec![NodeTruth::default(); setup.nodes], ..Truth::default() };
        let mut api = Api::default();
        for key in 0..setup.policies {
            let policy = Arc::new(setup.policy(&mut rng, key));
            truth.observing.extend((policy.mode == Mode::Observe).then_some((key, 0)));
            api.policies.put(key, NodePolicy { policy, breaker: BreakerState::Closed, timers: Vec::new() });
        }
        Self {
            now: 0,
            machines: (0..setup.nodes).map(|host| Machine::new(setup.switches(&mut rng, host))).collect(),
            network: Network::default(),
            replicas: Vec::new(),
            timeline: Vec::new(),
            broken: None,
            told: Vec::new(),
            rng,
            runtime,
            setup,
            api,
            truth,
        }
    }

    pub fn begin(&mut self) {
        let nobody = self.runtime.fork(Pid::NATURE);
        self.runtime.kill(nobody);
        let clock = Clock::new(&mut self.rng, 0, 0);
        self.replicas = (0..REPLICAS).map(|_| Replica::new(nobody, 0, clock, 0, 0)).collect();
        for host in 0..self.machines.len() {
            self.boot_within(host, 0);
        }
        self.spawn(Pid::NATURE, kubernetes::controllers);
        self.spawn(Pid::NATURE, replica::deploy);
        self.spawn(Pid::NATURE, weather::storm);
    }
}
