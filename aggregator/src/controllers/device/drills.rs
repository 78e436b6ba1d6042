//! A device with no UUID is shown to switch the right machine only by doing it.

use std::collections::BTreeMap;

use fencepost_core::device::Trust;
use fencepost_core::ids::NodeUid;
use fencepost_core::incident::{Outcome, Record};
use fencepost_core::proof::Proof;
use fencepost_proto::crd::{FenceDevice, TargetStatus};
use jiff::Timestamp;
use kube::ResourceExt;

use crate::index::Index;

/// For each device and Node, the last proof for which the device stopped it while it ran, and it recovered.
pub struct Drills<'a>(BTreeMap<(&'a str, &'a NodeUid), &'a Proof>);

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
                let latest: &mut &Proof = last.entry((device.as_str(), &record.node)).or_insert(proof);
                *latest = std::cmp::max_by_key(*latest, proof, |proof| proof.time());
            }
        }
        Self(last)
    }

    /// An edit of the device, or of an address in its Secret, makes a drill from before count for nothing.
    pub fn apply_to(&self, device: &str, target: &mut TargetStatus, wiring: Wiring, now: Timestamp) {
        if let Some(present) = wiring.secret_parameters
            && target.secret_parameters.replace(present.clone()).is_some_and(|stored| stored != present)
        {
            (target.first_verified_at, target.proved_at, target.proved_with) = (None, None, None);
        }
        if target.trust != Trust::Verified || target.system_uuid.is_some() {
            return;
        }
        let since = target.proved_at.unwrap_or(*target.first_verified_at.get_or_insert(now));
        let others =
            |level: &[String]| Some(level.iter().filter(|other| *other != device).cloned().collect());
        match self.0.get(&(device, &target.node_uid)).filter(|proof| proof.time() >= since) {
            Some(proof) => {
                (target.proved_at, target.proved_with) = (Some(proof.time()), others(proof.devices()))
            }
            // An earlier release did not store them, and the drill's incident is gone.
            None if target.proved_at.is_some() && target.proved_with.is_none() => {
                target.proved_with = others(&wiring.level);
            }
            None => {}
        }
    }
}

/// What a drill rests on beside the device's own spec.
#[derive(Default)]
pub struct Wiring {
    pub secret_parameters: Option<String>,
    /// The node's devices of the same level.
    pub level: Vec<String>,
}

impl Wiring {
    pub fn of(index: &Index, device: &FenceDevice, node: &str, uid: &NodeUid) -> Self {
        let devices = index.nodes.get(node).into_iter().flat_map(|details| index.devices_of(node, details));
        Self {
            secret_parameters: index.secret_parameters(&device.spec, &index.target(device, node, uid)),
            level: devices.filter(|it| it.spec.level == device.spec.level).map(|it| it.name_any()).collect(),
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
        Drills::among([&record].into_iter()).apply_to(device, &mut target, Wiring::default(), verified_at);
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

    #[test]
    fn an_old_drill_is_tied_to_its_level_and_ends_when_the_secret_leads_elsewhere() {
        let (drills, now) = (Drills::among([].into_iter()), Timestamp::UNIX_EPOCH);
        let mut target = TargetStatus { trust: Trust::Verified, proved_at: Some(now), ..Default::default() };
        let wiring = |digest: &str| Wiring {
            secret_parameters: Some(digest.into()),
            level: vec!["a".into(), "b".into()],
        };
        drills.apply_to("a", &mut target, wiring("first"), now);
        assert_eq!((target.proved_at, target.proved_with.clone()), (Some(now), Some(vec!["b".into()])));
        drills.apply_to("a", &mut target, wiring("second"), now);
        assert_eq!(target.proved_at, None);
    }
}
