//! Prometheus metrics. No series names a target, so their number does not grow with the cluster.

use std::net::IpAddr;
use std::time::Duration;

use fencepost_core::report::WatchdogState;
use fencepost_proto::clock::mono;
use fencepost_telemetry::{Tally, show, show_version};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::Agent;
use crate::probe::Probe;

/// Few, since each is a series on every node.
const ROUND_TRIP_BUCKETS: [f64; 6] = [0.0005, 0.002, 0.01, 0.05, 0.25, 1.];

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct ProbeMetrics {
    rounds: Counter,
    late_rounds: Counter,
    sent: Family<Labels<2>, Counter>,
    lost: Family<Labels<2>, Counter>,
    round_trips: Family<Labels<1>, Histogram>,
}

impl Default for ProbeMetrics {
    fn default() -> Self {
        let (rounds, late_rounds, sent, lost) = Default::default();
        let round_trips: Family<_, _> = Family::new_with_constructor(|| Histogram::new(ROUND_TRIP_BUCKETS));
        Self { rounds, late_rounds, sent, lost, round_trips }
    }
}

impl ProbeMetrics {
    pub fn count_round(&self, late: bool) {
        self.rounds.inc();
        self.late_rounds.inc_by(late.into());
    }

    /// Takes in a probe that has ended, with its round trip unless it was lost.
    pub fn count_probe(&self, probe: Probe, to: IpAddr, round_trip: Option<Duration>) {
        let probe = match probe {
            Probe::Icmp => ("probe", "ICMP"),
            Probe::Http => ("probe", "HTTP"),
        };
        let labels = [probe, ("family", if to.is_ipv4() { "IPv4" } else { "IPv6" })];
        self.sent.get_or_create(&labels).inc();
        self.lost.get_or_create(&labels).inc_by(round_trip.is_none().into());
        if let Some(round_trip) = round_trip {
            self.round_trips.get_or_create(&[probe]).observe(round_trip.as_secs_f64());
        }
    }

    fn register(&self, registry: &mut Registry) {
        registry.register("rounds", "Rounds of probes, each of one target", self.rounds.clone());
        let help = "Rounds during which the agent abstained, since it had run late";
        registry.register("late_rounds", help, self.late_rounds.clone());
        registry.register("probes", "Probes that have ended", self.sent.clone());
        registry.register("probes_lost", "Probes that got no answer", self.lost.clone());
        let round_trips = self.round_trips.clone();
        registry.register("probe_duration_seconds", "Round trips of answered probes", round_trips);
    }
}

pub fn gather(agent: &Agent) -> Registry {
    let node = ("node".into(), agent.identity.node_name.clone().into());
    let mut registry = Registry::with_prefix_and_labels("fencepost_agent", [node].into_iter());
    let sightings = &agent.sightings;
    show_version(&mut registry);
    sightings.metrics.register(&mut registry);
    show(&mut registry, "targets", "Nodes that this agent probes", sightings.targets().borrow().len());
    show(&mut registry, "targets_lost", "Targets that no probe reaches", sightings.lost(mono()).len());

    let state = match agent.watchdog_state() {
        WatchdogState::Absent => "Absent",
        WatchdogState::Unusable(_) => "Unusable",
        WatchdogState::Idle | WatchdogState::Closed(_) => "Idle",
        WatchdogState::Holding(_) => "Holding",
    };
    Tally::new(&mut registry, "watchdog", "1 for the state of the device").add(&[("state", state)], true);
    registry
}
