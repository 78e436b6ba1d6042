//! One reading of everything that an uninstall has to wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use anyhow::Result;
use fencepost_proto::core::incident::Record;
use fencepost_proto::crd::{NodeIncident, NodePolicy, NodeWatchdog};
use fencepost_proto::names::{LEADER_LEASE, NAMESPACE, REPAIR_LEASES};
use fencepost_proto::objects::VolumeAttachment;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;

#[derive(Default)]
pub struct Survey {
    pub policies: Vec<NodePolicy>,
    pub incidents: Vec<NodeIncident>,
    pub watchdogs: Vec<NodeWatchdog>,
    /// The medik8s Leases, which say who is repairing a node.
    pub repair_leases: Vec<Lease>,
    /// The nodes that have a VolumeAttachment. Read only while some node is out of service.
    pub attached: BTreeSet<String>,
    /// By the leader's clock, so it can only be compared with an earlier reading.
    pub leader_renewed_at: Option<Timestamp>,
}

impl Survey {
    pub async fn take(cluster: &Cluster) -> Result<Self> {
        let (client, all) = (|| cluster.client(), &ListParams::default());
        let leader = &ListParams::default().fields(&format!("metadata.name={LEADER_LEASE}"));
        let (policies, incidents, watchdogs, repair_leases, leader) = tokio::try_join!(
            list(cluster, Api::all(client()), all),
            list(cluster, Api::all(client()), all),
            list(cluster, Api::all(client()), all),
            list(cluster, Api::namespaced(client(), REPAIR_LEASES), all),
            list(cluster, Api::<Lease>::namespaced(client(), NAMESPACE), leader),
        )?;
        let leader_renewed_at = leader.into_iter().find_map(|lease| Some(lease.spec?.renew_time?.0));
        let mut survey =
            Self { policies, incidents, watchdogs, repair_leases, leader_renewed_at, ..Self::default() };
        if survey.records().any(|record| record.out_of_service) {
            survey.attached = attached_nodes(cluster).await?;
        }
        Ok(survey)
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = &NodeIncident> {
        self.incidents.iter().filter(|incident| incident.is_open())
    }

    /// The newest of each node.
    pub fn latest_incidents(&self) -> impl Iterator<Item = &NodeIncident> {
        let mut incidents: Vec<_> = self.incidents.iter().collect();
        incidents.sort_by_key(|incident| incident.record().and_then(|record| record.opened_at));
        BTreeMap::from_iter(incidents.into_iter().map(|incident| (&incident.spec.node_name, incident)))
            .into_values()
    }

    pub fn has_changes(&self) -> bool {
        self.records().any(Record::has_changes)
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.open_incidents().filter_map(NodeIncident::record)
    }
}

pub async fn attached_nodes(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let attachments =
        list(cluster, Api::<VolumeAttachment>::all(cluster.client()), &ListParams::default()).await?;
    Ok(attachments.into_iter().map(|attachment| attachment.spec.node_name).collect())
}

/// Empty for a kind that is not served: an optional one, or one that an earlier run has removed.
pub async fn list<K>(cluster: &Cluster, api: Api<K>, params: &ListParams) -> Result<Vec<K>>
where
    K: Clone + DeserializeOwned + Debug,
{
    Ok(cluster.call_ignoring(&[404], api.list(params)).await?.map(|list| list.items).unwrap_or_default())
}
