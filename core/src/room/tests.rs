//! One case for each rule. The lab holds them all against the real scheduler.

use std::sync::Arc;

use super::*;
use crate::gate::{self, Labels, Requirement, Taint, Term, Test, Toleration};

const HOST: &str = "host";
const ZONE: &str = "zone";

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

fn is(key: &str, value: &str) -> Vec<Requirement> {
    vec![Requirement { key: key.into(), test: Test::In(vec![value.into()]) }]
}

fn taint(key: &str) -> Taint {
    Taint { key: key.into(), value: String::new(), effect: "NoSchedule".into() }
}

fn cpu(cores: i64) -> Resources {
    [("cpu".to_owned(), cores * 1000)].into()
}

fn term(app: &str, key: &str) -> PodTerm {
    let pods = PodSet { selector: Some(is("app", app)), namespaces: vec!["ns".into()], ..PodSet::default() };
    PodTerm { pods, topology_key: key.into() }
}

/// n1 and n2 are in the zone a, and n3 in b. Each has 4 cores. It is always n1 that is fenced.
fn cluster() -> Snapshot {
    let node = |(name, zone): (&str, &str)| Node {
        facts: gate::Node {
            name: name.into(),
            labels: labels(&[(HOST, name), (ZONE, zone)]),
            taints: Vec::new(),
        },
        allocatable: cpu(4).into_iter().chain([("pods".to_owned(), 10_000)]).collect(),
    };
    let mut snapshot = Snapshot::default();
    snapshot.nodes = [("n1", "a"), ("n2", "a"), ("n3", "b")].map(node).into();
    snapshot.fence_taints = vec![taint("fenced")];
    snapshot
}

/// The pod's label `app` is its name without the number.
fn add<'a>(
    snapshot: &'a mut Snapshot,
    name: &str,
    node: &str,
    cores: i64,
    change: impl Fn(&mut Needs),
) -> &'a mut Pod {
    let requests = requests(&[], &[], cpu(cores), &Resources::new());
    let mut needs = Needs { requests, may_preempt: true, ..Needs::default() };
    change(&mut needs);
    snapshot.add_pod(Pod {
        namespace: "ns".into(),
        name: name.into(),
        node: node.into(),
        labels: Arc::new(labels(&[("app", name.trim_end_matches(char::is_numeric))])),
        needs: Arc::new(needs),
        ..Pod::default()
    });
    snapshot.pods.last_mut().unwrap()
}

fn said(snapshot: &Snapshot) -> Vec<String> {
    let mut room = Room::new(snapshot);
    let shortages = room.without(0);
    room.without(1);
    assert_eq!(room.without(0), shortages, "one answer changed the next");
    shortages.iter().map(|it| format!("{} {:?}: {}", it.pod, it.outcome, it.reason)).collect()
}

#[test]
fn quantities_are_read_in_thousandths() {
    let read =
        ["100m", "0.1", "2", "1k", "1Ki", "1.5Gi", "12e3", "1E", "1500u"].map(|it| quantity(it).unwrap());
    assert_eq!(read, [100, 100, 2_000, 1_000_000, 1_024_000, 1_610_612_736_000, 12_000_000, i64::MAX, 2]);
    assert_eq!(["", "Mi", "-1", "1K", "1 Mi", "NaN", "é"].map(quantity), [None; 7]);
}

#[test]
fn an_init_container_counts_with_the_sidecars_before_it_and_overhead_on_top() {
    let container = |(cores, is_sidecar)| Container { requests: cpu(cores), is_sidecar };
    let total = |init: [(i64, bool); 2], whole_pod| {
        requests(&init.map(container), &[(1, false), (2, false)].map(container), whole_pod, &cpu(10))["cpu"]
            / 1000
    };
    assert_eq!(total([(2, false), (1, false)], Resources::new()), 13);
    assert_eq!(total([(2, true), (5, false)], Resources::new()), 17);
    assert_eq!(total([(6, false), (2, true)], Resources::new()), 16);
    assert_eq!(total([(1, false), (2, true)], Resources::new()), 15);
    assert_eq!(total([(1, false), (2, true)], cpu(8)), 18);
}

#[test]
fn each_other_node_is_counted_for_what_rules_it_out() {
    let mut snapshot = cluster();
    add(&mut snapshot, "db", "n1", 3, |_| {});
    add(&mut snapshot, "web", "n2", 2, |_| {});
    assert!(said(&snapshot).is_empty());
    snapshot.nodes[0].facts.taints = vec![taint("gpu")];
    snapshot.nodes[2].facts.taints = vec![taint("gpu")];
    assert_eq!(said(&snapshot), ["ns/db Pending: the taint gpu (1 node), not enough cpu (1 node)"]);

    let gpu = Toleration { key: "gpu".into(), effect: String::new(), value: Test::Exists };
    Arc::make_mut(&mut snapshot.pods[0].needs).placement.tolerations.push(gpu);
    assert!(said(&snapshot).is_empty());
    snapshot.nodes[2].allocatable.insert("pods".into(), 0);
    assert_eq!(said(&snapshot), ["ns/db Pending: not enough cpu (1 node), too many pods (1 node)"]);
}

#[test]
fn only_a_pod_that_is_replaced_needs_room_and_only_one_that_stays_holds_others_back() {
    let mut snapshot = cluster();
    add(&mut snapshot, "db", "n1", 0, |it| it.placement.node_selector = labels(&[(ZONE, "a")]));
    add(&mut snapshot, "bare", "n1", 9, |it| it.anti_affinity = vec![term("db", ZONE)]).fate = Fate::Deleted;
    assert!(said(&snapshot).is_empty());
    snapshot.pods[1].fate = Fate::Stays;
    let why = "its node selector or node affinity does not match (1 node), another pod's anti-affinity by zone (1 node)";
    assert_eq!(said(&snapshot), [format!("ns/db Pending: {why}")]);
}

#[test]
fn a_local_volume_stays_behind_and_a_zonal_one_does_not() {
    let mut snapshot = cluster();
    for (name, key, value) in [("local", HOST, "n1"), ("zonal", ZONE, "a")] {
        add(&mut snapshot, name, "n1", 0, |_| {}).claims = vec!["anywhere".into(), name.into()];
        let affinity = vec![Term { labels: is(key, value), fields: Vec::new() }];
        snapshot.volumes.insert(("ns".into(), name.into()), affinity);
    }
    assert_eq!(
        said(&snapshot),
        ["ns/local Pending: the volume of its claim local is out of reach (2 nodes)"]
    );
}

#[test]
fn pods_that_fit_one_by_one_may_not_fit_together() {
    let mut snapshot = cluster();
    add(&mut snapshot, "full", "n3", 4, |_| {});
    add(&mut snapshot, "db1", "n1", 2, |_| {});
    add(&mut snapshot, "db2", "n1", 2, |_| {});
    assert!(said(&snapshot).is_empty());
    add(&mut snapshot, "web", "n2", 1, |_| {});
    assert_eq!(
        said(&snapshot),
        ["db1", "db2"].map(|it| format!("ns/{it} Competes: not enough cpu (2 nodes)"))
    );
}

#[test]
fn a_host_port_conflicts_on_the_same_protocol_and_address() {
    let port = |protocol: &str, address: Option<&str>| {
        vec![HostPort { protocol: protocol.into(), port: 53, address: address.map(Into::into) }]
    };
    let stays = |protocol, address| {
        let mut snapshot = cluster();
        add(&mut snapshot, "dns", "n1", 0, |it| it.host_ports = port("UDP", Some("10.0.0.1")));
        for node in ["n2", "n3"] {
            add(&mut snapshot, "other", node, 0, |it| it.host_ports = port(protocol, address));
        }
        said(&snapshot) == ["ns/dns Pending: the host port 53 is taken (2 nodes)"]
    };
    assert!(stays("UDP", None) && stays("UDP", Some("10.0.0.1")));
    assert!(!stays("TCP", None) && !stays("UDP", Some("10.0.0.2")));
}

#[test]
fn a_replica_on_every_node_leaves_none_for_a_replacement() {
    let mut snapshot = cluster();
    for (name, node) in [("db1", "n1"), ("db2", "n2"), ("db3", "n3")] {
        assert!(said(&snapshot).is_empty());
        add(&mut snapshot, name, node, 0, |it| it.anti_affinity = vec![term("db", HOST)]);
    }
    assert_eq!(said(&snapshot), ["ns/db1 Pending: its pod anti-affinity by host (2 nodes)"]);
    snapshot.pods[2].namespace = "other".into();
    Arc::make_mut(&mut snapshot.pods[2].needs).anti_affinity.clear();
    assert!(said(&snapshot).is_empty());
}

#[test]
fn a_pod_follows_the_one_that_it_must_be_near() {
    let mut snapshot = cluster();
    add(&mut snapshot, "cache", "n1", 0, |it| it.affinity = vec![term("db", HOST)]);
    add(&mut snapshot, "group", "n1", 0, |it| it.affinity = vec![term("group", HOST)]);
    assert_eq!(said(&snapshot), ["ns/cache Pending: its pod affinity by host (2 nodes)"]);
    add(&mut snapshot, "db", "n1", 1, |_| {});
    assert!(said(&snapshot).is_empty());
}

#[test]
fn the_fenced_node_counts_as_an_empty_domain_unless_taints_are_honoured() {
    let with = |honours_taints, min_domains| {
        let spread = Spread {
            term: term("web", HOST),
            max_skew: 1,
            min_domains,
            honours_affinity: true,
            honours_taints,
        };
        let mut snapshot = cluster();
        for (name, node) in [("web1", "n1"), ("web2", "n2"), ("web3", "n3")] {
            add(&mut snapshot, name, node, 0, |it| it.spread = vec![spread.clone()]);
        }
        said(&snapshot)
    };
    assert_eq!(with(false, 1), ["ns/web1 Pending: its topology spread by host (2 nodes)"]);
    assert!(with(true, 2).is_empty());
    assert_eq!(with(true, 3), with(false, 1));
}

#[test]
fn a_higher_priority_evicts_the_lowest_pod_that_is_in_its_way() {
    let with = |priority, may_preempt| {
        let mut snapshot = cluster();
        add(&mut snapshot, "db", "n1", 2, |it| (it.priority, it.may_preempt) = (priority, may_preempt));
        add(&mut snapshot, "web", "n2", 2, |it| it.priority = 5);
        add(&mut snapshot, "batch", "n2", 2, |_| {});
        add(&mut snapshot, "full", "n3", 4, |it| it.priority = 100);
        said(&snapshot)
    };
    assert_eq!(with(10, true), ["ns/db Preempts: it may evict ns/batch, which has a lower priority"]);
    assert_eq!([with(0, true), with(10, false)], [["ns/db Pending: not enough cpu (2 nodes)"]; 2]);
}

#[test]
fn a_rule_that_is_not_modelled_is_named_and_no_finding_is_a_problem() {
    let mut snapshot = cluster();
    add(&mut snapshot, "job", "n1", 0, |it| it.not_modelled = Some("its scheduler is volcano".into()));
    add(&mut snapshot, "huge", "n1", i64::MAX / 1000, |_| {});
    let found = findings(&Room::new(&snapshot).without(0));
    let found: Vec<_> = found.iter().map(|it| format!("{:?} {}", it.severity, it.detail)).collect();
    assert_eq!(
        found,
        ["Warning ns/huge [not enough cpu (2 nodes)]", "Note ns/job [its scheduler is volcano]"]
    );
}
