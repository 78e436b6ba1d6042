//! The Lease `node-<name>`, which says who is working on a node.

use std::time::Duration;

use fencepost_proto::names::REPAIR_LEASES as NAMESPACE;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DeserializeGuard;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{Error, Owner};
use crate::kubernetes::{api, list, owned_by_node};
use crate::leader::LeaderGuard;

const DURATION_SECONDS: i32 = 600;
/// The least that is left of a Lease after [`take`].
pub const MIN_REMAINING: SignedDuration = SignedDuration::from_secs(DURATION_SECONDS as i64 / 2);
/// Call [`take`] about this often to keep a Lease. Calling it more often writes no more.
pub const RENEW_EVERY: Duration = Duration::from_secs(120);

/// Takes or renews the node's Lease. [`Error::Held`] means wait.
pub async fn take(guard: &LeaderGuard, owner: &Owner, node: &str) -> Result<(), Error> {
    let (api, name, params) = (leases(guard), name(node), PostParams::default());
    let stored = api::call(api.get_opt(&name)).await.map_err(failed("get", &name))?;
    let mut lease = stored.clone().unwrap_or_default();
    if !claim(&mut lease, &name, &owner.holder(), guard.replica.clock.wall())? {
        return Ok(());
    }
    lease.metadata.name = Some(name.clone());
    let uid = guard.replica.index().nodes.get(node).map(|details| details.uid.to_string());
    lease.metadata.owner_references = uid.and_then(|uid| owned_by_node(node, &uid));

    guard.check()?;
    if stored.is_some() {
        let replaced = api::call(api.replace(&name, &params, &lease)).await;
        return replaced.map(drop).map_err(failed("update", &name));
    }
    let mut created = api::call(api.create(&params, &lease)).await;
    if created.as_ref().is_err_and(api::Error::is_not_found) {
        make_namespace(guard).await?;
        guard.check()?;
        created = api::call(api.create(&params, &lease)).await;
    }
    created.map(drop).map_err(failed("create", &name))
}

/// Deletes the node's Lease if it is the owner's.
pub async fn release(guard: &LeaderGuard, owner: &Owner, node: &str) -> Result<(), Error> {
    let (api, name) = (leases(guard), name(node));
    let stored = api::call(api.get_opt(&name)).await.map_err(failed("get", &name))?;
    let holder = |lease: &Lease| lease.spec.as_ref()?.holder_identity.clone();
    let Some(lease) = stored.filter(|lease| holder(lease) == Some(owner.holder())) else { return Ok(()) };
    let preconditions = Some(Preconditions { uid: lease.uid(), resource_version: lease.resource_version() });
    guard.check()?;
    match api::call(api.delete(&name, &DeleteParams { preconditions, ..DeleteParams::default() })).await {
        Err(error) if !error.is_not_found() => Err(failed("delete", &name)(error)),
        _ => Ok(()),
    }
}

pub struct HeldLease {
    pub node: String,
    pub holder: String,
    pub until: Timestamp,
}

/// Every Lease that has a holder, expired or not.
pub async fn list(guard: &LeaderGuard) -> Result<Vec<HeldLease>, Error> {
    let api = Api::namespaced(guard.replica.client.clone(), NAMESPACE);
    // One that cannot be read is not ours, and `take` names it.
    let held = |lease: DeserializeGuard<Lease>| {
        let lease = lease.0.ok()?;
        let until = end(&lease).unwrap_or_default();
        let node = lease.metadata.name?.strip_prefix("node-")?.to_owned();
        Some(HeldLease { node, until, holder: lease.spec?.holder_identity? })
    };
    list::picking(api, ListParams::default(), held).await.map_err(failed("list", "*"))
}

/// `renewTime` is by the holder's clock, which may be slow. The API server stamps each write with its own.
fn end(lease: &Lease) -> Option<Timestamp> {
    let spec = lease.spec.as_ref()?;
    let length = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
    let writes = lease.managed_fields().iter().filter_map(|entry| Some(entry.time.as_ref()?.0));
    let renewed = writes.fold(spec.renew_time.as_ref()?.0, Timestamp::max);
    Some(renewed.checked_add(length).unwrap_or(Timestamp::MAX))
}

/// Makes the Lease the holder's, and says whether that needs a write. The contract has us compare another
/// machine's clock with ours; no proof rests on it.
fn claim(lease: &mut Lease, name: &str, holder: &str, now: Timestamp) -> Result<bool, Error> {
    let (until, spec) = (end(lease), lease.spec.get_or_insert_default());
    match (spec.holder_identity.as_deref().filter(|other| !other.is_empty()), until) {
        (Some(ours), until) if ours == holder => {
            let left = until.map_or(0, |until| until.duration_since(now).as_secs());
            if left > MIN_REMAINING.as_secs() {
                return Ok(false);
            }
        }
        (Some(other), Some(until)) if until >= now => {
            return Err(Error::Held { lease: format!("{NAMESPACE}/{name}"), holder: other.into() });
        }
        _ => {
            spec.holder_identity = Some(holder.into());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(DURATION_SECONDS);
    Ok(true)
}

/// Applied, not created, since RBAC can then limit the right to this one name.
async fn make_namespace(guard: &LeaderGuard) -> Result<(), Error> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    let api = Api::<Namespace>::all(guard.replica.client.clone());
    guard.check()?;
    let applied =
        api::call(api.patch(NAMESPACE, &PatchParams::apply("fencepost"), &Patch::Apply(namespace))).await;
    let action = format!("create the namespace {NAMESPACE}");
    applied.map(drop).map_err(|error| Error::from_api(error, action, "create it by hand"))
}

/// A node name that is too long for the prefix is cut, and a hash keeps it unique.
fn name(node: &str) -> String {
    match node.get(..239).filter(|_| node.len() > 248) {
        Some(start) => {
            let hash = fencepost_proto::names::sha256_hex(node.as_bytes());
            format!("node-{}-{}", start.trim_end_matches('.'), &hash[..8])
        }
        None => format!("node-{node}"),
    }
}

fn leases(guard: &LeaderGuard) -> Api<Lease> {
    Api::namespaced(guard.replica.client.clone(), NAMESPACE)
}

fn failed(verb: &str, name: &str) -> impl FnOnce(api::Error) -> Error + use<> {
    let action = format!("{verb} the Lease {NAMESPACE}/{name}");
    |error| Error::from_api(error, action, "the chart's ClusterRole fencepost-node-leases grants that")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::coordination::v1::LeaseSpec;

    use super::*;

    #[test]
    fn a_lease_is_taken_only_if_free_or_expired_and_renewed_only_when_half_spent() {
        let now = Timestamp::from_second(1_000_000).unwrap();
        // Its holder, how long ago it was renewed, and whether we write it. None: we wait.
        for (holder, age, writes) in [
            (None, None, Some(true)),
            (Some(""), Some(0), Some(true)),
            (Some("them"), Some(600), None),
            (Some("them"), Some(-30), None),
            (Some("them"), Some(601), Some(true)),
            (Some("them"), None, Some(true)),
            (Some("us"), Some(299), Some(false)),
            (Some("us"), Some(300), Some(true)),
            (Some("us"), Some(9_000), Some(true)),
        ] {
            let spec = LeaseSpec {
                holder_identity: holder.map(str::to_owned),
                renew_time: age.map(|age| MicroTime(now - SignedDuration::from_secs(age))),
                lease_duration_seconds: Some(600),
                ..LeaseSpec::default()
            };
            let mut lease = Lease { spec: Some(spec), ..Lease::default() };
            assert_eq!(claim(&mut lease, "node-n1", "us", now).ok(), writes, "{holder:?} {age:?}");
            let spec = lease.spec.unwrap();
            assert_eq!(spec.holder_identity.as_deref() == Some("us"), writes.is_some());
            assert_eq!(spec.renew_time == Some(MicroTime(now)), writes == Some(true));
        }
    }

    #[test]
    fn the_longest_node_names_give_valid_and_distinct_lease_names() {
        let [a, b] = ["a", "b"].map(|end| name(&format!("{}{end}", "x".repeat(252))));
        assert!(a != b && a.len() <= 253);
        assert_eq!(name("n1"), "node-n1");
    }
}
