use std::time::Duration;

use super::*;
use crate::proof::{Proof, ProofMethod};
use crate::repair::{Rules, Timers, Vitals};
use crate::workloads::{Entries, entries};

fn vmi(phase: &str) -> Instance {
    Instance { namespace: "vms".into(), uid: "vmi".into(), phase: phase.into() }
}

fn launcher() -> Launcher {
    Launcher { namespace: "vms".into(), controller: Some("vmi".into()), containers: 2, ..Launcher::default() }
}

/// What a replica makes of these annotations, once it has seen them for this many more seconds.
fn watch(timers: &mut Timers, annotations: &[(&str, &str)], seconds: u64) -> Heartbeat {
    let heartbeats: Entries = entries(annotations);
    timers.see(&Vitals { heartbeats: heartbeats.clone(), ..Vitals::default() }, &Rules::default());
    timers.advance(Duration::from_secs(seconds));
    assert!(!timers.has_pending_trigger(), "KubeVirt's heartbeat started a repair");
    Heartbeat::read(&heartbeats, timers, Duration::from_secs(300))
}

#[test]
fn a_heartbeat_is_stale_once_it_stops_changing_whatever_the_nodes_clock_says() {
    for year in [1999, 2999] {
        let timers = &mut Timers::default();
        let beat = |minute: u32| format!("{year}-01-01T00:{minute:02}:00Z");
        for minute in [0, 2, 4, 1] {
            assert_eq!(watch(timers, &[(HEARTBEAT, &beat(minute))], 300), Heartbeat::Fresh, "{year}");
        }
        assert_eq!(watch(timers, &[(HEARTBEAT, &beat(1))], 1), Heartbeat::Stale, "{year}");
        assert_eq!(watch(timers, &[(HEARTBEAT, &beat(9))], 1), Heartbeat::Fresh, "{year}");
    }
    assert_eq!(watch(&mut Timers::default(), &[], 301), Heartbeat::Fresh);
    for beat in ["", "yesterday", "2030-01-01T11:00:00"] {
        assert_eq!(watch(&mut Timers::default(), &[(HEARTBEAT, beat)], 301), Heartbeat::Unreadable, "{beat}");
    }
}

#[test]
fn a_replica_that_has_just_started_keeps_a_mark_until_the_heartbeat_changes() {
    let [marked, next] = ["2030-01-01T12:00:00Z", "2030-01-01T12:09:00Z"];
    let first_look = |beat| watch(&mut Timers::default(), &[(HEARTBEAT, beat), (MARKED_AT, marked)], 0);
    assert_eq!([marked, next].map(first_look), [Heartbeat::Stale, Heartbeat::Fresh]);
}

#[test]
fn only_a_label_that_is_on_is_turned_off_and_only_our_own_is_put_back() {
    for (label, marked_at, unresponsive, expected) in [
        (Some("true"), None, true, Some(Marking::Mark)),
        (Some("true"), Some("beat"), true, Some(Marking::Mark)),
        (Some("true"), None, false, None),
        (Some("false"), None, true, None),
        (Some("false"), None, false, None),
        (None, None, true, None),
        (Some("false"), Some("beat"), true, None),
        (Some("false"), Some("beat"), false, Some(Marking::Undo)),
        (Some("false"), Some("an earlier beat"), false, Some(Marking::Disown)),
        (Some("true"), Some("beat"), false, Some(Marking::Disown)),
        (None, Some("beat"), false, Some(Marking::Disown)),
    ] {
        let labels = entries(label.map(|label| (SCHEDULABLE, label)).as_slice());
        let mut annotations = entries(marked_at.map(|beat| (MARKED_AT, beat)).as_slice());
        annotations.insert(HEARTBEAT.into(), "beat".into());
        let due = Marking::due(&labels, &annotations, unresponsive);
        assert_eq!(due, expected, "{label:?} {marked_at:?} {unresponsive}");
    }
}

#[test]
fn an_incident_is_a_cause_only_once_it_has_released() {
    let proof = Proof::new(ProofMethod::Power, "n".into(), "b".into(), Default::default(), Vec::new());
    let cause =
        |phase, proof| Cause::of(Heartbeat::Fresh, Some(&Record { phase, proof, ..Record::default() }));
    for phase in [Phase::Detected, Phase::Repairing, Phase::Fencing, Phase::Recovering] {
        assert_eq!(cause(phase, None), None, "{phase}");
    }
    assert_eq!(cause(Phase::Fenced, Some(proof.clone())), None);
    for phase in [Phase::Released, Phase::Recovering] {
        assert_eq!(cause(phase, Some(proof.clone())), Some(Cause::Released));
    }
    assert_eq!(Cause::of(Heartbeat::Stale, None), Some(Cause::StaleHeartbeat));
    assert_eq!(Cause::of(Heartbeat::Unreadable, None), None);
}

#[test]
fn a_vmi_with_no_pod_is_stranded_while_it_is_scheduled_or_running() {
    for phase in ["Scheduled", "Running"] {
        assert!(vmi(phase).is_stranded(&[], Cause::Released), "{phase}");
        assert!(!vmi(phase).is_stranded(&[launcher()], Cause::Released), "{phase}");
    }
    for phase in ["", "Pending", "Scheduling", "WaitingForSync", "Succeeded", "Failed", "Unknown"] {
        assert!(!vmi(phase).is_stranded(&[], Cause::Released), "{phase}");
    }
}

#[test]
fn a_pod_that_may_still_run_keeps_its_vmi() {
    let finished = Launcher { finished: true, ..launcher() };
    for pod in [
        Launcher { terminating: true, ..launcher() },
        Launcher { terminating: true, terminated: 1, ..launcher() },
        Launcher { restarts: true, terminated: 2, ..launcher() },
        Launcher { containers: 0, ..launcher() },
        Launcher { finished: true, running: 1, ..launcher() },
    ] {
        // The finished one is the other end of a migration.
        assert!(!vmi("Running").is_stranded(&[finished.clone(), pod.clone()], Cause::Released), "{pod:?}");
    }
}

#[test]
fn a_pod_that_has_stopped_or_is_not_its_own_does_not() {
    for pod in [
        Launcher { finished: true, ..launcher() },
        Launcher { terminated: 2, ..launcher() },
        Launcher { terminating: true, restarts: true, terminated: 2, ..launcher() },
        Launcher { namespace: "other".into(), ..launcher() },
        Launcher { controller: Some("its namesake".into()), ..launcher() },
        Launcher { controller: None, ..launcher() },
    ] {
        assert!(vmi("Running").is_stranded(std::slice::from_ref(&pod), Cause::Released), "{pod:?}");
    }
}

#[test]
fn without_a_proof_only_a_vmi_with_no_pod_at_all_is_stranded() {
    for cause in [Cause::StaleHeartbeat, Cause::NodeDeleted] {
        assert!(vmi("Running").is_stranded(&[], cause));
        for pod in [Launcher { finished: true, ..launcher() }, Launcher { terminated: 2, ..launcher() }] {
            assert!(!vmi("Running").is_stranded(std::slice::from_ref(&pod), cause), "{pod:?}");
        }
    }
}

#[test]
fn virt_handler_may_yet_come_while_its_daemon_set_is_unsettled() {
    let rollout = |desired, scheduled, ready| Rollout { desired, scheduled, ready };
    assert!(handler_is_not_coming(&[rollout(2, 2, 2)]));
    assert!(handler_is_not_coming(&[rollout(2, 2, 1)]));
    assert!(!handler_is_not_coming(&[rollout(2, 1, 1)]));
    assert!(!handler_is_not_coming(&[]));
    assert!(!handler_is_not_coming(&[rollout(2, 2, 2); 2]));
}
