//! The forecast for a node, against what then happens when it dies.

use fencepost_core::device::OffCounts;
use fencepost_core::device::Trust;
use fencepost_core::forecast::{Finding, Forecast, Inventory, OtherTool, Severity, Surroundings, Webhook};
use fencepost_core::node::Maintenance;
use fencepost_core::pod::{Pod, Toleration};
use fencepost_core::policy::{Limit, Method, Mode, Pause, UNINSTALL_POLICY};

use crate::parking::park;
use crate::world::{Behaviour, Switch, World, secs};

type Change = fn(&mut World);

#[track_caller]
fn assert_finds(forecast: &Forecast, severity: Severity, words: &str) {
    let text = |it: &Finding| format!("{} {} {}", it.summary, it.detail, it.fix);
    let found = forecast.findings.iter().any(|it| it.severity == severity && text(it).contains(words));
    assert!(found, "no {severity:?} says {words:?}: {:#?}", forecast.findings);
}

fn kill_another(world: &mut World) {
    world.machines[1].boot_takes = secs(3_600);
    world.crash(1);
    world.until(|world| world.is_released(1));
}

fn use_watchdogs(world: &mut World) {
    world.set_policy(|policy| policy.methods = vec![Method::Power, Method::Watchdog]);
    world.until(|world| world.is_armed(0));
}

/// With the words of the Problem, unless n0 would be fenced.
const CASES: [(Change, Option<&str>); 15] = [
    (|_| {}, None),
    (|world| park(world, 1), None),
    (use_watchdogs, None),
    (|world| world.rewire(0, [Switch::bmc("bmc0", 0), Switch::outlet("pdu", 0, 2)]), None),
    (kill_another, Some("allows 1 of the policy's nodes to be unhealthy, and this one would be number 2")),
    (|world| world.set_policy(|policy| policy.budget.max_unhealthy = Limit::Nodes(0)), Some("allows 0")),
    (|world| world.cluster.pause = Pause::Indefinite, Some("fencepost resume")),
    (|world| world.rewire(0, []), Some("has no FenceDevice")),
    (|world| world.switch("bmc0").device.trust = Trust::Wrong, Some("marked wrong")),
    (
        |world| {
            let switch = world.switch("bmc0");
            (switch.behaviour, switch.device.trust) = (Behaviour::Dead, Trust::Failing);
        },
        Some("fails its checks"),
    ),
    (|world| world.machines[0].facts.control_plane = true, Some("externalEtcd")),
    (|world| world.machines[0].facts.has_address = false, Some("InternalIP")),
    (|world| (1..3).for_each(|node| world.machines[node].agent.runs = false), Some("to make a quorum")),
    (
        |world| {
            use_watchdogs(world);
            world.rewire(0, []);
            world.machines[0].facts.maintenance = Some(Maintenance::Kured);
        },
        Some("being rebooted by kured"),
    ),
    (
        |world| {
            world.set_policy(|policy| policy.budget.fences_per_hour = 1);
            world.crash(1);
            world.until(|world| world.has_open_incident(1));
            world.closes(1);
        },
        Some("fencesPerHour (room again at"),
    ),
];

#[test]
fn a_node_is_released_if_and_only_if_the_forecast_said_so_for_that_death() {
    for (case, (change, problem)) in CASES.into_iter().enumerate() {
        let mut world = World::of(4);
        change(&mut world);
        world.run(secs(4));
        let forecast = world.forecast(0);
        assert_eq!(forecast.is_fenceable(), problem.is_none(), "case {case}: {forecast:#?}");
        problem.inspect(|words| assert_finds(&forecast, Severity::Problem, words));

        for (methods, loses_bmc) in [(&forecast.methods, false), (&forecast.methods_without_bmc, true)] {
            let mut world = world.clone();
            world.machines[0].boot_takes = secs(3_600);
            world.crash(0);
            let bmcs =
                world.switches.iter_mut().filter(|it| loses_bmc && it.node == 0 && !it.device.is_outlet);
            bmcs.for_each(|bmc| bmc.behaviour = Behaviour::Dead);
            world.run(secs(if methods.is_empty() { 70 } else { 20 }));
            assert_eq!(
                world.is_released(0),
                !methods.is_empty(),
                "case {case}, {loses_bmc}\n{}",
                world.summary()
            );
        }
    }
}

#[test]
fn a_sound_node_has_no_finding() {
    assert_eq!(World::of(3).forecast(0).findings, []);
}

#[test]
fn each_wait_is_foreseen() {
    let cases: [(usize, Change, &str); 4] = [
        (2, |_| {}, "until Kubernetes"),
        (3, |world| park(world, 1), "until Kubernetes"),
        (
            5,
            |world| {
                world.machines[1].pods = 0;
                world.crash(1);
            },
            "until Kubernetes",
        ),
        (
            5,
            |world| world.machines[0].facts.maintenance = Some(Maintenance::Cordoned),
            "30m, as it is cordoned",
        ),
    ];
    for (nodes, change, words) in cases {
        let mut world = World::of(nodes);
        change(&mut world);
        world.run(secs(4));
        let forecast = world.forecast(0);
        assert!(forecast.is_fenceable() && forecast.waits.concat().starts_with(words), "{forecast:#?}");
        world.crash(0);
        world.holds_for(secs(30), |world| !world.is_released(0));
    }
}

#[test]
fn what_is_amiss_on_a_node_that_still_runs_is_named() {
    let cases: [(Change, Severity, &str); 7] = [
        (|world| world.kubernetes_loses(0), Severity::Warning, "{type: Ready, status: \"Unknown\"}"),
        (|world| world.set_policy(|policy| policy.mode = Mode::Observe), Severity::Note, "in Observe mode"),
        (
            |world| {
                world.set_policy(|it| (it.mode, it.name) = (Mode::Observe, Some(UNINSTALL_POLICY.to_owned())))
            },
            Severity::Problem,
            "kubectl delete nodepolicy fencepost-uninstall",
        ),
        (
            |world| {
                world.cluster.pause = Pause::Indefinite;
                world.request(0, |requests| requests.fence = true);
            },
            Severity::Warning,
            "a request for a fence is pending",
        ),
        (
            |world| world.machines[0].facts.tainted_by_others = true,
            Severity::Warning,
            "someone else has tainted",
        ),
        (|world| world.machines[0].facts.excluded = true, Severity::Warning, "left alone on purpose"),
        (
            |world| world.switch("bmc0").device.off_counts = OffCounts::AfterPowerOff,
            Severity::Warning,
            "offIsStopped",
        ),
    ];
    for (change, severity, words) in cases {
        let mut world = World::of(3);
        change(&mut world);
        world.run(secs(1));
        assert_finds(&world.forecast(0), severity, words);
    }
}

#[test]
fn what_would_die_with_the_node_or_act_on_its_death_is_named() {
    let world = World::of(3);
    let webhook = |can_move| vec![Webhook { name: "policy.example.com".into(), node: "n0".into(), can_move }];
    let nothing = Surroundings::default;
    for (surroundings, severity, words) in [
        (Surroundings { webhooks: webhook(false), ..nothing() }, Severity::Problem, "policy.example.com"),
        (Surroundings { webhooks: webhook(true), ..nothing() }, Severity::Warning, "policy.example.com"),
        (
            Surroundings { replica_nodes: ["n0".into()].into(), ..nothing() },
            Severity::Problem,
            "only working",
        ),
        (
            Surroundings { other_tools: [OtherTool::Longhorn].into(), ..nothing() },
            Severity::Warning,
            "Longhorn",
        ),
    ] {
        let forecast = world.forecast_in(0, surroundings.clone(), None);
        assert_finds(&forecast, severity, words);
        assert_eq!(forecast.is_fenceable(), severity != Severity::Problem);
        assert!(world.forecast_in(1, surroundings, None).is_fenceable());
    }
}

#[test]
fn each_pod_that_would_not_move_is_named() {
    let world = World::of(3);
    let pod = world.machines[0].list_pods().remove(0);
    for (pod, count, severity, words) in [
        (
            Pod { out_of_service: Toleration::Deliberate, ..pod.clone() },
            0,
            Severity::Warning,
            "not be released",
        ),
        (Pod { tolerates_containment: true, ..pod.clone() }, 1, Severity::Warning, "on the dead node again"),
        (Pod { finalizers: vec!["a/b".into()], ..pod.clone() }, 1, Severity::Warning, "/db-0 (a/b)"),
        (Pod { owner: None, ..pod.clone() }, 1, Severity::Note, "no controller"),
    ] {
        let inventory = Inventory { pods: vec![pod], ..Inventory::default() };
        let forecast = world.forecast_in(0, Surroundings::default(), Some(&inventory));
        assert_finds(&forecast, severity, words);
        assert_eq!(forecast.pods, Some(count));
    }
}
