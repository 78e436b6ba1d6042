//! The Secrets of fencepost's namespace.

use std::sync::Arc;

use fencepost_core::time::Mono;
use fencepost_proto::names;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{Index, Mirrored};

impl Mirrored for Secret {
    fn apply(self, index: &mut Index, _: Mono) {
        // The keys between peers are derived from it.
        if self.name_any() == names::CA {
            index.reassign();
        }
        let secret = Arc::new(self);
        if index.secrets.insert(secret.name_any(), secret.clone()).is_none_or(|old| old.data != secret.data) {
            index.secrets_version += 1;
        }
    }

    fn remove(name: &str, index: &mut Index, _: Mono) {
        index.secrets.remove(name);
        index.secrets_version += 1;
    }
}
