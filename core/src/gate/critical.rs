//! Which DaemonSets and pods a gate waits for, trimmed to what it needs of them.

use std::collections::BTreeSet;

use super::{EVERY_NAMESPACE, Gate, Labels, Placement};

/// No driver's name is this long, but an annotation's value can be.
const MAX_DRIVER: usize = 80;

/// An object's metadata.
#[derive(Clone, Copy, Debug)]
pub struct Meta<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub labels: &'a Labels,
    pub annotations: &'a Labels,
    pub deleting: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSet {
    /// `NAMESPACE/NAME`
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    NotReady,
    Ready,
    /// Succeeded or Failed.
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// `NAMESPACE/NAME`
    pub(super) name: String,
    /// The UID of its controller.
    pub(super) controller: Option<String>,
    pub(super) ready: bool,
    pub(super) drivers: BTreeSet<String>,
}

impl Pod {
    pub fn needs_drivers(&self) -> bool {
        !self.drivers.is_empty()
    }
}

impl Gate {
    /// `None` unless it is critical. Without the label on its template, none of its pods could be recognised.
    pub fn daemon_set(&self, meta: Meta<'_>, pod_labels: &Labels, placement: Placement) -> Option<DaemonSet> {
        (self.counts(meta) && self.has_label(pod_labels)).then(|| DaemonSet {
            name: format!("{}/{}", meta.namespace, meta.name),
            uid: meta.uid.to_owned(),
            placement,
        })
    }

    /// `None` unless it is critical. A finished pod will never be Ready, nor does it stand for its DaemonSet.
    pub fn pod(&self, meta: Meta<'_>, controller: Option<&str>, state: PodState) -> Option<Pod> {
        let drivers = meta.annotations.iter().filter(|(key, _)| key.starts_with(&self.csi_annotation_prefix));
        (self.counts(meta) && state != PodState::Finished).then(|| Pod {
            name: format!("{}/{}", meta.namespace, meta.name),
            controller: controller.map(str::to_owned),
            ready: state == PodState::Ready,
            drivers: drivers
                .map(|(_, name)| name[..name.floor_char_boundary(MAX_DRIVER)].to_owned())
                .collect(),
        })
    }

    fn counts(&self, meta: Meta<'_>) -> bool {
        let in_scope = self.namespaces.contains(EVERY_NAMESPACE) || self.namespaces.contains(meta.namespace);
        in_scope && self.has_label(meta.labels) && !meta.deleting
    }

    fn has_label(&self, labels: &Labels) -> bool {
        labels.get(&self.label_key) == Some(&self.label_value)
    }
}
