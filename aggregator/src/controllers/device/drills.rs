//! A device with no UUID is shown to switch the right machine only by doing it.

use std::collections::BTreeMap;

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use fencepost_core::incident::{Outcome, Record};
use fencepost_proto::crd::TargetStatus;
use jiff::Timestamp;

/// For each device and Node, the last time that the device stopped it while it ran, and it recovered.
pub struct Drills<'a>(BTreeMap<(&'a str, &'a NodeUid), Timestamp>);

impl<'a> Drills<'a> {
    pub fn among(records: impl Iterator<Item = &'a Record>) -> Self {
        // A node that was already dead is silent whichever machine is switched off.
        let was_running = |record: &Record| record.evidence.as_ref().is_some_and(|it| it.verdict.is_up());
        let mut last = BTreeMap::new();
        for record in
            records.filter(|record| record.outcome == Some(Outcome::Recovered) && was_running(record))
        {
            let Some(proof) = &record.proof else { continue };
            for device in proof.devices() {
                let time = last.entry((device.as_str(), &record.node)).or_insert(proof.time());
                *time = proof.time().max(*time);
            }
        }
        Self(last)
    }

    /// An edit of the device starts its targets afresh, so that a drill from before counts for nothing.
    pub fn apply_to(&self, device: &str, target: &mut TargetStatus, now: Timestamp) {
        if target.trust == Trust::Verified && target.system_uuid.is_none() && target.proved_at.is_none() {
            let since = *target.first_verified_at.get_or_insert(now);
            target.proved_at = self.0.get(&(device, &target.node_uid)).copied().filter(|time| *time > since);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_proved(device: &str, verified_in: &str, verdict: &str, outcome: &str) -> bool {
        let time = "2030-01-01T00:00:00Z";
        let proof =
            json!({"method": "Power", "nodeUID": "uid", "bootID": "b", "time": time, "devices": ["pdu"]});
        let record =
            json!({"nodeUID": "uid", "proof": proof, "evidence": {"verdict": verdict}, "outcome": outcome});
        let record: Record = serde_json::from_value(record).unwrap();
        let mut target =
            TargetStatus { node_uid: "uid".into(), trust: Trust::Verified, ..Default::default() };
        let verified_at = format!("{verified_in}-01-01T00:00:00Z").parse().unwrap();
        Drills::among([&record].into_iter()).apply_to(device, &mut target, verified_at);
        target.proved_at.is_some()
    }

    #[test]
    fn only_a_running_node_that_the_present_device_stopped_and_that_recovered_proves_it() {
        assert!(is_proved("pdu", "2029", "Healthy", "Recovered"));
        assert!(!is_proved("another", "2029", "Healthy", "Recovered"));
        assert!(!is_proved("pdu", "2031", "Healthy", "Recovered"));
        assert!(!is_proved("pdu", "2029", "Down", "Recovered"));
        assert!(!is_proved("pdu", "2029", "Healthy", "Aborted"));
    }
}
