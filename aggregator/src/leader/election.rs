//! Runs `core`'s election on the Lease, and the controllers for as long as each term lasts.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use fencepost_core::election::{Election, LeaseView, Pace};
use fencepost_core::time::Mono;
use fencepost_proto::names;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::LeaderGuard;
use super::writer::WriteClient;
use crate::kubernetes::api;
use crate::replica::Replica;

const READ_EVERY: Duration = Duration::from_millis(250);

pub struct Candidate {
    replica: Arc<Replica>,
    client: WriteClient,
    api: Api<Lease>,
    identity: String,
    election: Election,
    pace: Pace,
    /// The controllers, and the term that they belong to.
    controllers: JoinSet<anyhow::Result<()>>,
    began: Option<Mono>,
    terms: u32,
}

impl Candidate {
    pub fn new(replica: Arc<Replica>, client: WriteClient) -> Self {
        let identity = format!("{}_{:08x}", replica.config.pod_name, fastrand::u32(..));
        let api = Api::namespaced(replica.client.clone(), names::NAMESPACE);
        let election = Election::new(identity.clone());
        let (pace, controllers) = (Pace::default(), JoinSet::new());
        Self { replica, client, api, identity, election, pace, controllers, began: None, terms: 0 }
    }

    pub async fn run<F>(&mut self, controllers: impl Fn(LeaderGuard) -> F) -> anyhow::Result<()>
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        loop {
            if let Err(error) = self.campaign().await {
                debug!(%error, "cannot read or write the leader's Lease");
            }
            let term = self.election.term(self.replica.clock.mono());
            let began = term.map(|term| term.began);
            if began != self.began && self.began.is_some() {
                warn!("no longer the leader");
                self.replica.index().set_term(None);
                self.controllers.shutdown().await;
            }
            self.replica.index().set_term(term);
            if let Some(began) = began.filter(|began| self.began != Some(*began)) {
                info!(identity = self.identity, "leading");
                self.terms += 1;
                self.replica.counters.activity.terms.inc();
                let name = format!("{}/{}", self.identity, self.terms);
                let (replica, client) = (self.replica.clone(), self.client.clone());
                self.controllers.spawn(controllers(LeaderGuard { replica, name, began, client }));
            }
            self.began = began;
            if let Some(stopped) = self.controllers.try_join_next() {
                return stopped?.and(Err(anyhow!("it returned"))).context("a controller stopped");
            }
            tokio::time::sleep(READ_EVERY).await;
        }
    }

    async fn campaign(&mut self) -> Result<(), api::Error> {
        let lease = self.read().await?;
        let seconds =
            lease.as_ref().and_then(|lease| lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok());
        let view = LeaseView {
            version: lease.as_ref().and_then(|lease| lease.metadata.resource_version.clone()),
            holder: lease.as_ref().and_then(holder).map(str::to_owned),
            duration: Duration::from_secs(seconds.unwrap_or_default()),
        };
        if !self.election.should_claim(&view, self.replica.clock.mono()) {
            return Ok(());
        }

        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(names::LEADER_LEASE.to_owned());
        // The times are for people, and for the history's gaps. The election never reads them.
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(self.replica.clock.wall()));
        spec.lease_duration_seconds = self.pace.lease_duration().as_secs().try_into().ok();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = spec.renew_time.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        let (pace, sent) = (self.pace, self.replica.clock.mono());
        self.election.claiming(pace, sent);
        self.replica.index().set_term(self.election.term(sent));
        let written = tokio::select! {
            biased;
            written = self.write(&lease) => written,
            never = self.keep_reading() => match never {},
        };
        let now = self.replica.clock.mono();
        self.pace = Pace::after(now.since(sent));
        written.map(|_| self.election.claimed(pace, sent, now))
    }

    async fn read(&self) -> Result<Option<Lease>, api::Error> {
        let lease = api::call_within(Pace::Usual.deadline(), self.api.get_opt(names::LEADER_LEASE)).await?;
        self.replica.index().saw_leader(lease.as_ref().and_then(holder), self.replica.clock.mono());
        let of_another = lease.as_ref().filter(|lease| holder(lease) != Some(&self.identity));
        if let Some(renewed) = of_another.and_then(|lease| lease.spec.as_ref()?.renew_time.as_ref()) {
            self.replica.silences.recorder().see_other_leader(renewed.0);
        }
        Ok(lease)
    }

    /// A slow write must not look like an API server that has gone.
    async fn keep_reading(&self) -> Infallible {
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let _ = self.read().await;
        }
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, api::Error> {
        api::call_within(self.pace.deadline(), api::put(&self.api, lease)).await
    }

    /// Stops acting, and only then empties the Lease, so that the next leader need not wait it out.
    pub async fn step_down(mut self) {
        self.replica.index().set_term(None);
        self.controllers.shutdown().await;
        let Ok(Some(mut lease)) = self.read().await else { return };
        if holder(&lease) == Some(&self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            if let Err(error) = self.write(&lease).await {
                warn!(%error, "cannot release the Lease; the next leader waits for it to run out");
            }
        }
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
