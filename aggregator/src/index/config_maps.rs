//! The ConfigMap transport's way in. A report is fresh only when the watch sees it change.

use fencepost_core::ids::NodeUid;
use fencepost_core::time::Mono;
use fencepost_proto::names::{self, configmap};
use fencepost_proto::v1;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use prost::Message;

use super::{Dropped, Index, Mirrored};

/// One report or assignment ConfigMap.
pub struct TransportMap {
    /// The Node that it was made for.
    pub owner: Option<NodeUid>,
    /// A digest of its message.
    pub content: Option<String>,
}

fn message(map: &ConfigMap) -> Option<&[u8]> {
    let data = map.binary_data.as_ref()?;
    data.get(configmap::REPORT_KEY).or(data.get(configmap::ASSIGNMENT_KEY)).map(|bytes| bytes.0.as_slice())
}

/// Notes the ConfigMap, and says whether its message is new.
fn note(map: &ConfigMap, index: &mut Index) -> bool {
    let content = message(map).map(names::sha256_hex);
    let owner = map.owner_references().first().map(|owner| NodeUid::from(&owner.uid));
    let old = index.transport_maps.insert(map.name_any(), TransportMap { owner, content: content.clone() });
    old.is_none_or(|old| old.content != content)
}

impl Mirrored for ConfigMap {
    fn apply(self, index: &mut Index, now: Mono) {
        // The leader makes them one by one, and an agent cannot report until it has its own.
        if !index.transport_maps.contains_key(&self.name_any()) {
            index.cluster.hold_up_agents(now);
        }
        let changed = note(&self, index);
        let node =
            self.annotations().get(configmap::NODE).filter(|node| self.name_any() == configmap::report(node));
        let (true, Some(node), Some(bytes)) = (changed, node, message(&self)) else { return };
        let Some(uid) = index.nodes.get(node).map(|details| details.uid.clone()) else { return };
        if bytes.len() > names::MAX_REPORT_BYTES {
            index.drop_report(node, Dropped::Oversized, format_args!("it has {} bytes", bytes.len()));
            return;
        }
        match v1::Report::decode(bytes) {
            // A report that is dropped has been counted.
            Ok(report) => drop(index.take_report(node, &uid, report, now)),
            Err(error) => drop(index.drop_report(node, Dropped::Malformed, error)),
        }
    }

    fn apply_listed(self, index: &mut Index, _: Mono) {
        note(&self, index);
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.transport_maps.remove(name);
    }
}
