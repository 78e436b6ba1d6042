//! Patroni: which nodes should hold no primary, where each should go, and when to ask again.

mod attempts;
mod choice;
mod node;
#[cfg(test)]
mod tests;

pub use self::attempts::*;
pub use self::choice::*;
pub use self::node::*;
use super::Entries;

/// Zalando's name for a cluster's label, and Patroni's default.
pub const CLUSTER_LABEL: &str = "cluster-name";

/// Which pods are asked where a policy has no selector. No label says who leads: only Patroni does.
pub fn looks_like_patroni(labels: &Entries, annotations: &Entries) -> bool {
    let label = |key: &str| labels.get(key).map(String::as_str);
    // Patroni keeps `status` on its own pod. Zalando's poolers and backup jobs have the cluster's label too.
    let self_described = annotations.contains_key("status") || label("role") == Some("primary");
    matches!(label("application"), Some("spilo" | "patroni"))
        || (label(CLUSTER_LABEL).is_some() && self_described)
}
