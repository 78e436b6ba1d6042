use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::incidents::tests::{incident, proof};

fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!([{
        "type": kind, "status": status, "reason": reason, "message": format!("said of {reason}"),
        "observedGeneration": 1, "lastTransitionTime": "2030-01-01T00:00:00Z",
    }])
}

fn timeline(steps: &[&str]) -> Value {
    steps.iter().map(|step| json!({"time": "2030-01-01T00:00:00Z", "step": step, "message": ""})).collect()
}

/// A cluster whose leader has the uninstall's policy in force.
fn observing() -> Survey {
    let status = json!({"conditions": condition(OVERRIDDEN, "False", "NotOverridden")});
    let policy =
        json!({"metadata": {"name": UNINSTALL_POLICY, "generation": 1}, "spec": {}, "status": status});
    Survey { policies: vec![object(policy)], ..Survey::default() }
}

/// With a node that is out of service and switched on again, but for `changes`.
fn recovering(changes: Value) -> Survey {
    let mut status =
        json!({"phase": "Recovering", "proof": proof(), "contained": true, "outOfService": true});
    status.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Survey { incidents: vec![incident("i", json!({}), status)], ..observing() }
}

fn aborts(survey: &Survey) -> bool {
    may_abort(&survey.incidents[0], survey)
}

#[track_caller]
fn only_obstacle(survey: &Survey) -> Obstacle {
    let [obstacle] = of_survey(survey, true).try_into().unwrap();
    obstacle
}

#[test]
fn a_released_node_need_not_come_back_but_its_taints_must_go() {
    let survey = recovering(json!({}));
    assert!(aborts(&survey));
    assert_eq!(only_obstacle(&survey).what, "the incident of n1 is not undone yet");
    assert_eq!(of_survey(&survey, false).len(), 1);
}

#[test]
fn before_the_release_observe_mode_does_the_undoing() {
    for phase in ["Detected", "Repairing", "Fencing", "Fenced"] {
        assert!(!aborts(&recovering(json!({"phase": phase}))), "{phase}");
    }
}

#[test]
fn an_incident_is_not_aborted_while_its_node_may_be_off() {
    let off = |steps: &[&str]| recovering(json!({"switchedOff": ["bmc"], "timeline": timeline(steps)}));
    assert!(!aborts(&off(&["Fenced", "Released"])));
    assert!(!aborts(&off(&["PoweredOn", "Fenced", "Released"])));
    assert!(aborts(&off(&["Fenced", "Released", "PoweredOn"])));
    assert!(!only_obstacle(&off(&[])).stuck);

    let dead_bmc =
        recovering(json!({"switchedOff": ["bmc"], "conditions": condition("Blocked", "True", "Retrying")}));
    let obstacle = only_obstacle(&dead_bmc);
    assert_eq!((obstacle.what.as_str(), obstacle.stuck), ("n1 may still be off: said of Retrying", true));
}

#[test]
fn a_machine_that_stays_off_is_not_waited_for() {
    for phase in ["Fenced", "Released"] {
        assert!(
            aborts(&recovering(json!({"phase": phase, "staysOff": true, "switchedOff": ["bmc"]}))),
            "{phase}"
        );
    }
}

#[test]
fn a_power_on_that_a_closed_incident_still_owes_is_waited_for() {
    let closed = |devices: &[&str]| recovering(json!({"phase": "Closed", "switchedOff": devices}));
    assert_eq!(of_survey(&closed(&[]), true), []);
    assert!(only_obstacle(&closed(&["bmc"])).remedy.contains("kubectl delete nodeincident i"));
}

#[test]
fn a_confirmed_node_is_given_back_without_a_word_from_its_device() {
    let mut proof = proof();
    proof["method"] = json!("Manual");
    assert!(aborts(&recovering(json!({"phase": "Released", "proof": proof, "switchedOff": ["bmc"]}))));
}

#[test]
fn the_taint_stays_on_a_node_that_never_stopped_or_has_volumes() {
    let never_stopped = recovering(json!({"conditions": condition("Blocked", "True", "NeverStopped")}));
    assert!(!aborts(&never_stopped) && only_obstacle(&never_stopped).stuck);

    let attached = |node: &str| Survey { attached: [node.to_owned()].into(), ..recovering(json!({})) };
    assert!(!aborts(&attached("n1")) && aborts(&attached("n2")));
}

#[test]
fn a_repair_is_waited_for_and_not_cut_short() {
    let survey = recovering(json!({"repair": {"cordoned": true}}));
    assert!(!aborts(&survey));
    assert_eq!(only_obstacle(&survey).what, "the repair of n1 is not undone yet");
}

#[test]
fn while_a_leader_may_still_enforce_nothing_is_settled() {
    let detected =
        |mode| Survey { incidents: vec![incident("i", json!({"mode": mode}), json!({}))], ..observing() };
    assert_eq!(of_survey(&detected("Observe"), true), []);
    assert_eq!(of_survey(&detected("Enforce"), true).len(), 1);
    assert_eq!(of_survey(&detected("Enforce"), false), []);

    let mut unseen = observing();
    unseen.policies[0].metadata.generation = Some(2);
    assert!(!only_obstacle(&unseen).stuck);
    assert_eq!(of_survey(&unseen, false), []);

    let mut outranked = observing();
    outranked.policies[0].status.as_mut().unwrap().conditions =
        object(condition(OVERRIDDEN, "True", OVERRIDDEN));
    assert!(only_obstacle(&outranked).stuck);
}

#[test]
fn a_watchdog_must_be_disarmed_and_able_to_stop() {
    let stuck = |phase: &str, message: &str| {
        let status = Some(object(json!({"phase": phase, "message": message})));
        of_watchdog(&NodeWatchdog { status, ..NodeWatchdog::new("n1", Default::default()) })
            .map(|it| it.stuck)
    };
    assert_eq!(
        [stuck("Offered", ""), stuck("Armed", ""), stuck("Disarmed", "")],
        [Some(false), Some(false), None]
    );
    assert_eq!(stuck("Disarmed", names::UNSTOPPABLE_WATCHDOG), Some(true));
    assert_eq!(stuck("Disarmed", STILL_HELD), Some(false));
}

#[test]
fn only_our_own_leases_and_marks_count() {
    let holds = |holder: &str, renewed: Timestamp| {
        let spec = json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 600});
        of_repair_lease(&object(json!({"spec": spec}))).is_some()
    };
    let (check, now) = ("fencepost/MachineHealthCheck/ns/workers", Timestamp::now());
    assert!(holds(check, now) && !holds(check, Timestamp::UNIX_EPOCH) && !holds("node-maintenance", now));

    let node = |taint: &str, annotation: &str| {
        let spec = json!({"unschedulable": true, "taints": [{"key": taint, "effect": "NoSchedule"}]});
        of_node(&object(json!({"metadata": {"annotations": {annotation: ""}}, "spec": spec}))).is_some()
    };
    assert!(!node(names::OUT_OF_SERVICE_TAINT, "other") && !node("fencepost.dev/not-ready", names::PAUSED));
    assert!(
        node(names::UNREACHABLE_TAINT, "other")
            && node(names::OUT_OF_SERVICE_TAINT, names::OUT_OF_SERVICE_OWNER)
    );
}
