use std::time::Duration;

use super::*;
use crate::proof::{Proof, ProofMethod};
use crate::time::{Mono, Now};
use crate::workloads::entries;

fn vmi(phase: &str) -> Instance {
    Instance { namespace: "vms".into(), uid: "vmi".into(), phase: phase.into() }
}

fn launcher() -> Launcher {
    Launcher { namespace: "vms".into(), controller: Some("vmi".into()), containers: 2, ..Launcher::default() }
}

#[test]
fn a_heartbeat_is_stale_only_past_its_timeout() {
    let now = Now { mono: Mono::default(), wall: "2030-01-01T12:00:00Z".parse().unwrap() };
    let read = |pairs: &[_]| Heartbeat::read(&entries(pairs), Duration::from_secs(300), now);
    assert_eq!(read(&[]), Heartbeat::Fresh);
    for (beat, expected) in [
        ("2030-01-01T12:00:00Z", Heartbeat::Fresh),
        ("2030-01-01T11:55:00Z", Heartbeat::Fresh),
        ("2030-01-01T11:54:59Z", Heartbeat::Stale),
        ("2030-01-01T13:50:00+02:00", Heartbeat::Stale),
        ("2031-01-01T00:00:00Z", Heartbeat::Fresh),
        ("", Heartbeat::Unreadable),
        ("yesterday", Heartbeat::Unreadable),
        ("2030-01-01T11:00:00", Heartbeat::Unreadable),
    ] {
        assert_eq!(read(&[(HEARTBEAT, beat)]), expected, "{beat}");
    }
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
        assert!(vmi(phase).is_stranded(&[]), "{phase}");
        assert!(!vmi(phase).is_stranded(&[launcher()]), "{phase}");
    }
    for phase in ["", "Pending", "Scheduling", "WaitingForSync", "Succeeded", "Failed", "Unknown"] {
        assert!(!vmi(phase).is_stranded(&[]), "{phase}");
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
    ] {
        // The finished one is the other end of a migration.
        assert!(!vmi("Running").is_stranded(&[finished.clone(), pod.clone()]), "{pod:?}");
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
        assert!(vmi("Running").is_stranded(std::slice::from_ref(&pod)), "{pod:?}");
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
