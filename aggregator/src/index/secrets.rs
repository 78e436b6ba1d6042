//! The Secrets of fencepost's namespace. Other people may keep large ones there.

use std::sync::Arc;

use fencepost_core::time::Mono;
use fencepost_proto::crd::FenceDeviceSpec;
use fencepost_proto::names;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{Index, Mirrored};

/// Beyond this, a Secret is kept only once a device names it. Below it, a new device finds its Secret at once.
const ROOM: usize = 4 << 20;

fn size(secret: &Secret) -> usize {
    secret.data.iter().flatten().map(|(key, value)| key.len() + value.0.len()).sum()
}

/// Whether the device may have this Secret, for some value of its placeholders.
fn may_name(spec: &FenceDeviceSpec, secret: &str) -> bool {
    spec.secret_names().any(|template| match template.split_once("${").zip(template.rsplit_once('}')) {
        Some(((start, _), (_, end))) => secret.starts_with(start) && secret.ends_with(end),
        None => template == secret,
    })
}

impl Index {
    /// Lists the Secrets again, if one that the device names was left out.
    pub(super) fn want_secrets(&mut self, spec: &FenceDeviceSpec) {
        if self.skipped_secrets.iter().any(|secret| may_name(spec, secret)) {
            self.skipped_secrets.retain(|secret| !may_name(spec, secret));
            self.list_kind_again("Secret");
        }
    }

    fn needs_secret(&self, name: &str) -> bool {
        let held = self.incidents.values().flat_map(|incident| incident.held_devices()).map(|it| &it.spec);
        let mut specs = self.devices.all.values().map(|device| &device.spec).chain(held);
        name == names::CA || specs.any(|spec| may_name(spec, name))
    }

    fn take_secret(&mut self, name: &str) -> Option<Arc<Secret>> {
        self.skipped_secrets.remove(name);
        self.secrets.remove(name).inspect(|old| self.secret_bytes -= size(old))
    }
}

impl Mirrored for Secret {
    fn apply(mut self, index: &mut Index, _: Mono) {
        let name = self.name_any();
        // The keys between peers are derived from it.
        if name == names::CA {
            index.reassign();
        }
        let old = index.take_secret(&name);
        if index.secret_bytes + size(&self) > ROOM && !index.needs_secret(&name) {
            index.skipped_secrets.insert(name);
            return;
        }
        index.secrets_version += u64::from(old.is_none_or(|old| old.data != self.data));
        index.secret_bytes += size(&self);
        // `kubectl apply` leaves a copy of the data there.
        self.metadata.annotations = None;
        index.secrets.insert(name, Arc::new(self));
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.secrets_version += u64::from(index.take_secret(name).is_some());
    }
}

#[cfg(test)]
mod tests {
    use fencepost_core::timing::Transport;
    use fencepost_proto::crd::FenceDevice;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn large_secrets_are_left_out_until_a_device_names_one() {
        let (mut index, now) = (Index::new(Transport::Grpc), Mono::default());
        let relist = index.expect_watch("Secret");
        let list = |index: &mut Index| {
            for name in (0..20).map(|number| format!("other-{number}")).chain(["bmc-n1-login".to_owned()]) {
                let secret = json!({"metadata": {"name": name}, "data": {"key": "a".repeat(1 << 20)}});
                from_value::<Secret>(secret).unwrap().apply(index, now);
            }
        };
        list(&mut index);
        assert!(index.secrets.len() == 5 && !relist.has_changed().unwrap());

        let spec = json!({"nodeName": "n1", "redfish": {"address": "a", "credentialsSecret": "bmc-${nodeName}-login"}});
        from_value::<FenceDevice>(json!({"metadata": {}, "spec": spec})).unwrap().apply(&mut index, now);
        assert!(relist.has_changed().unwrap());
        list(&mut index);
        assert!(index.secrets.len() == 6 && index.secrets.contains_key("bmc-n1-login"));
    }
}
