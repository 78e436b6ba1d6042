//! Serves OpenShift's MachineHealthChecks. Each has a worker, so that a slow remediator holds up no other check.
//!
//! ```text
//! openshift, spec ─► targets ─► core's plan ─► status, remediations, leases, events
//! ```

mod control_plane;
mod events;
mod leases;
mod openshift;
mod remediations;
mod spec;
mod status;
mod targets;
mod template_store;
mod worker;

use std::sync::Arc;

use fencepost_core::policy::Mode;
use fencepost_proto::names;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Config;
use tokio::task::JoinSet;

use self::control_plane::ControlPlaneLock;
pub use self::leases::restore_leases;
use self::openshift::{Machine, MachineHealthCheck};
use self::worker::Worker;
use crate::config::Serving;
use crate::kubernetes::events::Event;
use crate::kubernetes::optional::{Optional, Unavailable};
use crate::leader::LeaderGuard;

/// A check's namespace and name.
type Key = (String, String);

#[derive(Clone)]
struct Context {
    guard: LeaderGuard,
    mode: Mode,
    checks: Optional<MachineHealthCheck>,
    machines: Optional<Machine>,
    control_plane: Arc<ControlPlaneLock>,
}

pub async fn run(guard: LeaderGuard) -> anyhow::Result<()> {
    let replica = guard.replica.clone();
    let mode = match replica.config.machine_health_checks {
        Serving::Off => return std::future::pending().await,
        Serving::Observe => Mode::Observe,
        Serving::Enforce => Mode::Enforce,
    };
    let checks =
        Optional::watch(Api::all(replica.client.clone()), Config::default(), replica.index().relists());
    let machines =
        Optional::watch(Api::all(replica.client.clone()), Config::default(), replica.index().relists());
    let mut context = Context { guard, mode, checks, machines, control_plane: Arc::default() };

    let mut stored = template_store::load(&context.guard).await;
    let (mut workers, mut refusal) = (JoinSet::new(), None);
    loop {
        let seen = match context.checks.read().clone() {
            Err(Unavailable::Absent) => Ok(Default::default()),
            seen => seen,
        };
        match seen {
            Ok(mut checks) => {
                refusal = None;
                checks.retain(|_, check| !check.is_deleting());
                // A check that was deleted before this term may have left objects behind.
                for key in stored.keys() {
                    checks.entry(key.clone()).or_insert_with(|| Arc::new(MachineHealthCheck::named(key)));
                }
                // All register before any starts, or the first could take the control-plane lock that another holds.
                checks.retain(|key, _| context.control_plane.register(key));
                for (key, check) in checks {
                    let template = stored.remove(&key);
                    workers.spawn(Worker::new(context.clone(), key, check, template).run());
                }
            }
            Err(Unavailable::Forbidden(why)) if refusal.as_ref() != Some(&why) => {
                replica.events.publish(forbidden(refusal.insert(why)));
            }
            Err(_) => {}
        }
        tokio::select! {
            () = context.checks.changed() => {}
            Some(ended) = workers.join_next() => context.control_plane.unregister(&ended?),
        }
    }
}

/// No check can be read, so the Event goes on the product's Namespace.
fn forbidden(why: &str) -> Event {
    let metadata = ObjectMeta { name: Some(names::NAMESPACE.into()), ..ObjectMeta::default() };
    let note = format!("no MachineHealthCheck is served: {why}");
    Event::on(&Namespace { metadata, ..Namespace::default() }, "MachineHealthChecksForbidden", note).warning()
}
