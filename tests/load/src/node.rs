//! One node's agent: the real reports and transport, on probes that are made up.

use std::fs;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fencepost_agent::config::Transport;
use fencepost_agent::probe::{Probe, Target};
use fencepost_agent::transport::configmap;
use fencepost_agent::transport::grpc::Link;
use fencepost_agent::{Agent, Identity};
use fencepost_proto::clock::mono;
use fencepost_proto::names;
use kube::Client;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::Fleet;

/// Balanced's.
const PROBE_EVERY: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    pub system_uuid: String,
    address: IpAddr,
    boot_id: String,
    pod_name: String,
    pod_uid: String,
    token: String,
}

impl Node {
    pub fn agent(self, fleet: Arc<Fleet>) -> Result<impl Future<Output = ()>> {
        let Self { name, address, boot_id, pod_name, pod_uid, token, .. } = self;
        let (token_file, closing) = (fleet.arguments.folder.join(&name), CancellationToken::new());
        let agent =
            Agent::new(Identity { node_name: name, boot: boot_id.into(), pod_name, pod: pod_uid.into() });
        let transport: Pin<Box<dyn Future<Output = ()> + Send>> = match fleet.arguments.transport {
            Transport::Grpc => {
                fs::write(&token_file, token)?;
                let (ca, (connector, resync, reload_ca)) = (fleet.ca.subscribe(), Default::default());
                let link =
                    Link { agent: agent.clone(), ca, connector, token_file, resync, reload_ca, closing };
                // A connection to a local address also comes from it, so the aggregator sees one for each node.
                Box::pin(link.run(vec![(address, names::INTAKE_PORT).into()]))
            }
            Transport::Configmap => {
                let mut cluster = fleet.cluster.clone();
                (cluster.auth_info.token, cluster.default_namespace) =
                    (Some(token.into()), names::NAMESPACE.into());
                cluster.default_retry = false;
                let client = Client::try_from(cluster)?;
                Box::pin(configmap::run(agent.clone(), client, address.to_string(), closing))
            }
        };
        Ok(async move {
            tokio::join!(transport, probe(&agent, &fleet));
        })
    }
}

async fn probe(agent: &Agent, fleet: &Arc<Fleet>) {
    let (sightings, mut rounds) = (&agent.sightings, tokio::time::interval(PROBE_EVERY));
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut assigned, mut targets) = (sightings.targets(), Vec::new());
    assigned.mark_changed();
    loop {
        rounds.tick().await;
        if assigned.has_changed().unwrap_or_default() {
            let machines = fleet.machines();
            let with_machine = |it: &Arc<Target>| {
                let is_real = it.name == fleet.arguments.real_node;
                (
                    it.uid.clone(),
                    machines.get(&it.name).map(|it| it.lost.clone()),
                    is_real.then(|| it.clone()),
                )
            };
            targets = assigned.borrow_and_update().iter().map(with_machine).collect();
        }
        let now = mono();
        for (uid, lost, real) in &targets {
            let is_http_due = sightings.probing(uid, now);
            if lost.as_ref().is_some_and(|lost| !lost.is_cancelled()) {
                sightings.reached(uid, Probe::Icmp, now);
                if !sightings.skip_http(uid, now) {
                    sightings.reached(uid, Probe::Http, now);
                    sightings.agent_answered(uid, now);
                }
            }
            if let Some(target) = real {
                tokio::spawn(send_real_probes(fleet.clone(), target.clone(), is_http_due));
            }
        }
    }
}

/// Answering its observers is part of what the real agent costs.
async fn send_real_probes(fleet: Arc<Fleet>, target: Arc<Target>, by_http: bool) {
    for &address in &target.addresses {
        fleet.icmp.reaches(address, PROBE_EVERY).await;
        if by_http {
            fleet.http.probe(&target.name, (address, names::AGENT_PORT).into(), PROBE_EVERY).await;
        }
    }
}
