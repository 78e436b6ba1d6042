//! The nodes of a large cluster: their names, their addresses and their Node objects.

use std::net::Ipv4Addr;

use anyhow::Result;
use fencepost_lab::Host;
use serde_json::{Value, json};

pub const ZONES: u16 = 3;
/// The lab's machine, which runs the real agent. It is node 0.
pub const REAL: &str = "n1";
/// With these a Node is about 12 KB of JSON, as one in a cloud is.
const IMAGES: usize = 30;

#[derive(Clone, Copy)]
pub struct Numbered(pub u16);

/// All the addresses of a zone's nodes.
pub fn range_of(zone: u16) -> String {
    format!("198.19.{}.0/19", 128 + 32 * zone)
}

impl Numbered {
    pub fn name(self) -> String {
        if self.0 == 0 { REAL.to_owned() } else { format!("worker-{:04}.compute.example.com", self.0) }
    }

    pub fn zone(self) -> u16 {
        self.0 % ZONES
    }

    pub fn address(self) -> Result<Ipv4Addr> {
        let in_zone = u32::from(self.zone()) * (1 << 13) + u32::from(self.0);
        let made_up = Ipv4Addr::from_bits(Ipv4Addr::new(198, 19, 128, 0).to_bits() + in_zone);
        Ok(if self.0 == 0 { REAL.parse::<Host>()?.ipv4() } else { made_up })
    }

    pub fn system_uuid(self) -> String {
        format!("5f3c9a1e-7b42-4d68-9e05-{:012x}", self.0)
    }

    pub fn object(self) -> Result<Value> {
        let (name, zone, now) =
            (self.name(), format!("z{}", self.zone() + 1), format!("{:.0}", jiff::Timestamp::now()));
        let mut labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone});
        for (key, value) in [("os", "linux"), ("arch", "amd64")] {
            labels[format!("kubernetes.io/{key}")] = value.into();
            labels[format!("beta.kubernetes.io/{key}")] = value.into();
        }
        let mut annotations = json!({});
        for number in 0..14 {
            labels[format!("inventory.example.com/label-{number}")] = "general-purpose".into();
        }
        for number in 0..6 {
            annotations[format!("network.example.com/annotation-{number}")] = self.system_uuid().into();
        }
        let condition = |(kind, status)| {
            json!({
                "type": kind, "status": status, "lastHeartbeatTime": now, "lastTransitionTime": now,
                "reason": "KubeletReported", "message": "the kubelet has nothing to complain of",
            })
        };
        let conditions = [
            ("MemoryPressure", "False"),
            ("DiskPressure", "False"),
            ("PIDPressure", "False"),
            ("Ready", "True"),
        ];
        let image = |number| {
            let repository = format!("registry.example.com/platform/team/service-{number}");
            json!({"names": [format!("{repository}@sha256:{number:064x}"), format!("{repository}:1.2.3")], "sizeBytes": 123_456_789})
        };
        let resources = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "900Gi", "pods": "110"});
        Ok(json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {"providerID": format!("example:///{zone}/i-{:017x}", self.0)},
            "status": {
                "addresses": [{"type": "InternalIP", "address": self.address()?}, {"type": "Hostname", "address": name}],
                "capacity": resources,
                "allocatable": resources,
                "conditions": conditions.map(condition),
                "images": (0..IMAGES).map(image).collect::<Vec<_>>(),
                "nodeInfo": {"bootID": format!("b007b007-0000-4000-8000-{:012x}", self.0), "systemUUID": self.system_uuid()},
            },
        }))
    }
}
