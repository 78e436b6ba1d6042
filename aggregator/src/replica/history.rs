//! The history of silences: what this replica has seen, and its copy of what is stored.
//!
//! The ConfigMap is read now and then, and is not among the watches. So no trouble with it can hold up a verdict.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fencepost_core::history::{History, News, Recorder};
use fencepost_core::time::Mono;
use fencepost_core::verdict::Verdict;
use fencepost_proto::names::{HISTORY, NAMESPACE};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use parking_lot::{Mutex, MutexGuard};
use tracing::warn;

use super::Replica;
use crate::kubernetes::api;

pub const KEY: &str = "history.json";
const READ_EVERY: Duration = Duration::from_secs(30);
const READ_DEADLINE: Duration = Duration::from_secs(3);
/// A follower keeps what it has seen for this long, in case the leader dies before it has stored the same.
const LEADER_STORES_WITHIN: Duration = Duration::from_secs(60);
const MAX_DAMAGE_BYTES: usize = 200;

pub struct Silences {
    recorder: Mutex<Recorder>,
    copy: Mutex<StoredHistory>,
    /// One call at a time, so that a slow read cannot put an older copy in place of a newer.
    pub calls: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
pub struct StoredHistory {
    pub history: Arc<History>,
    /// The ConfigMap's resourceVersion, if there is one.
    pub version: Option<String>,
    /// False while the ConfigMap is missing or damaged. `history` is then a new one.
    pub is_stored: bool,
    pub read_error: Option<String>,
    pub write_error: Option<String>,
}

impl Silences {
    pub fn new(started_at: Timestamp) -> Self {
        let history = Arc::new(History::new(started_at));
        let copy =
            StoredHistory { history, version: None, is_stored: false, read_error: None, write_error: None };
        Self { recorder: Mutex::default(), copy: Mutex::new(copy), calls: Default::default() }
    }

    /// Each tick takes this lock, so it is held only to copy.
    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock()
    }

    pub fn stored(&self) -> MutexGuard<'_, StoredHistory> {
        self.copy.lock()
    }
}

impl StoredHistory {
    /// Takes in the ConfigMap, as it was read or written.
    pub fn see(&mut self, map: Option<&ConfigMap>, now: Timestamp) {
        let version = map.and_then(|map| map.metadata.resource_version.clone());
        if self.version == version {
            return;
        }
        let (history, is_stored) = match map.map(parse) {
            Some(Ok(history)) => (history, true),
            Some(Err(damage)) => {
                warn!(damage, "the ConfigMap {HISTORY} is damaged, so the history of silences starts again");
                (History { damage: Some(damage), ..History::new(now) }, false)
            }
            None => (History::new(now), false),
        };
        (self.history, self.version, self.is_stored) = (Arc::new(history), version, is_stored);
    }
}

fn parse(map: &ConfigMap) -> Result<History, String> {
    let text = map.data.as_ref().and_then(|data| data.get(KEY)).ok_or(format!("it has no key {KEY}"))?;
    serde_json::from_str(text).map_err(|error| {
        let error = error.to_string();
        error[..error.floor_char_boundary(MAX_DAMAGE_BYTES)].to_owned()
    })
}

impl Replica {
    /// What is stored, with all that this replica has seen since.
    pub fn history(&self) -> History {
        let news = self.silences.recorder().news(self.clock.wall());
        let stored = self.silences.stored().history.clone();
        self.add_news(&stored, news)
    }

    pub fn add_news(&self, stored: &History, news: News) -> History {
        let (mut history, back) = (stored.clone(), self.nodes_that_are_back(stored));
        history.add(news, &back, self.clock.wall());
        history
    }

    /// Those of the history's ongoing silences whose nodes are Healthy or gone.
    pub fn nodes_that_are_back(&self, history: &History) -> BTreeSet<String> {
        let index = self.index();
        let is_back = |name: &&String| {
            index.cluster.is_synced()
                && index.node(name).is_none_or(|it| it.judgement.verdict == Verdict::Healthy)
        };
        history.ongoing().map(|silence| &silence.node).filter(is_back).cloned().collect()
    }

    /// False if it failed. The copy then stays as it is, and says why.
    pub async fn read_history(&self) -> bool {
        let _turn = self.silences.calls.lock().await;
        let read = api::call_within(READ_DEADLINE, self.history_api().get_opt(HISTORY)).await;
        let mut stored = self.silences.stored();
        stored.read_error = read.as_ref().err().map(ToString::to_string);
        read.map(|map| stored.see(map.as_ref(), self.clock.wall())).is_ok()
    }

    pub fn history_api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    pub async fn follow_history(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            let now = self.clock.mono();
            if self.read_history().await && self.follows_a_leader(now) {
                self.silences.recorder().forget(now.minus(LEADER_STORES_WITHIN));
                self.silences.stored().write_error = None;
            }
            tokio::time::sleep(READ_EVERY).await;
        }
    }

    fn follows_a_leader(&self, now: Mono) -> bool {
        let index = self.index();
        index.term(now).is_none() && !index.leader.is_empty() && index.leader != self.config.pod_name
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_damaged_or_deleted_record_starts_a_new_history_once() {
        let at = |second| Timestamp::constant(second, 0);
        let map = |version: &str, text: &str| -> ConfigMap {
            serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "data": {KEY: text}}))
                .unwrap()
        };
        let mut stored = Silences::new(at(0)).stored().clone();
        let mut see = |map: Option<ConfigMap>, second| {
            stored.see(map.as_ref(), at(second));
            (
                stored.history.since.as_second(),
                stored.is_stored,
                stored.history.damage.as_ref().map(String::len),
            )
        };
        assert_eq!(see(None, 1), (0, false, None));
        assert_eq!(see(Some(map("1", &json!(History::new(at(-50))).to_string())), 2), (-50, true, None));
        let damaged = json!("é".repeat(9_000)).to_string();
        for second in [3, 4] {
            assert_eq!(see(Some(map("2", &damaged)), second), (3, false, Some(MAX_DAMAGE_BYTES)));
        }
        assert_eq!([see(None, 5), see(None, 6)], [(5, false, None); 2]);
    }
}
