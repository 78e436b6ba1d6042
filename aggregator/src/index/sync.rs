//! Whether this replica leads, and whether what it knows is up to date.

use std::time::Duration;

use fencepost_core::election::Term;
use fencepost_core::time::Mono;
use fencepost_core::watchdog::revoke::LeaseIssuer;
use tokio::sync::watch;

use super::{Index, Notes, Notice};

/// A watch cannot tell that its connection has died. The reads of the leader's Lease can, after this long.
const API_SILENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct WatchState {
    /// It has listed since it last broke.
    is_listed: bool,
    relist: watch::Sender<()>,
}

impl Index {
    /// The term in force, if this replica leads.
    pub fn term(&self, now: Mono) -> Option<Term> {
        self.term.filter(|term| now < term.ends)
    }

    pub fn set_term(&mut self, term: Option<Term>) {
        let began = |term: Option<Term>| term.map(|term| term.began);
        if began(term) != began(self.term) {
            self.cluster.lease_issuer = began(term).map(|began| LeaseIssuer::new(began, fastrand::u64(..)));
            self.notes = Notes::default();
            self.reassign();
        }
        self.term = term;
    }

    /// Takes in a read of the leader's Lease, which also shows that the API server is there.
    pub fn saw_leader(&mut self, identity: Option<&str>, now: Mono) {
        if self.api_answered_at.replace(now).is_some_and(|last| now.since(last) >= API_SILENCE) {
            self.list_again(now);
        }
        let pod = identity.and_then(|identity| identity.split('_').next()).unwrap_or_default();
        self.surroundings.has_leader = !pod.is_empty();
        if self.leader != pod {
            self.leader = pod.to_owned();
            self.notify(Notice::Leader(pod.to_owned()));
        }
    }

    /// Starts every watch afresh. Until all have listed, the replica counts no silence and takes no step.
    fn list_again(&mut self, now: Mono) {
        for watch in self.watches.values_mut() {
            watch.is_listed = false;
            watch.relist.send_replace(());
        }
        self.relist.send_replace(());
        self.update_synced(now);
    }

    /// A replica that is up to date stays so meanwhile.
    pub(super) fn list_kind_again(&mut self, kind: &str) {
        if let Some(watch) = self.watches.get_mut(kind) {
            watch.is_listed &= self.cluster.is_synced();
            watch.relist.send_replace(());
        }
    }

    /// Registers a watch. What it returns fires when the watch has to list again.
    pub fn expect_watch(&mut self, kind: &str) -> watch::Receiver<()> {
        self.watches.entry(kind.to_owned()).or_default().relist.subscribe()
    }

    pub fn relists(&self) -> watch::Receiver<()> {
        self.relist.subscribe()
    }

    pub fn set_listed(&mut self, kind: &str, listed: bool, now: Mono) {
        self.watches.entry(kind.to_owned()).or_default().is_listed = listed;
        if !listed {
            self.update_synced(now);
        }
    }

    pub fn has_listed_all(&self) -> bool {
        self.unlisted_agents.is_some() && self.watches.values().all(|watch| watch.is_listed)
    }

    /// It stops being synced at once, but starts only with a tick: until then, the nodes that were listed have no observers.
    pub(super) fn update_synced(&mut self, now: Mono) {
        let api_answers = self.api_answered_at.is_some_and(|at| now.since(at) < API_SILENCE);
        let synced = api_answers && self.has_listed_all();
        if synced != self.cluster.is_synced() {
            self.reassign();
        }
        self.cluster.set_synced(synced, now);
    }
}
