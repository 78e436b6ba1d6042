//! A list and a watch of a few objects. A watch dies without a sound when its node is cut off, so this
//! one starts again from a list whenever it ends or is doubted.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use tokio::time::{sleep, timeout};

use super::retry::{Doubts, Failures, call_api};

pub struct Follower<K> {
    pub api: Api<K>,
    pub selection: ListParams,
    /// The longest that a dead watch goes unnoticed if nobody doubts it.
    pub watch_for: Duration,
    pub doubts: Doubts,
    pub failures: Failures,
}

impl<K: Resource + Clone + Debug + DeserializeOwned> Follower<K> {
    /// Shows `seen` all the objects, by name, whenever they may have changed.
    pub async fn run(mut self, mut seen: impl FnMut(&BTreeMap<String, K>)) -> Infallible {
        loop {
            if let Err(error) = self.list_and_watch(&mut seen).await {
                self.failures.add(&error);
                self.failures.back_off(Duration::from_secs(3)).await;
            }
            // In case something between here and the server ends every watch at once.
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn list_and_watch(&mut self, seen: &mut impl FnMut(&BTreeMap<String, K>)) -> Result<()> {
        let list = call_api(self.api.list(&self.selection)).await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        let mut objects = list.items.into_iter().map(|object| (object.name_any(), object)).collect();
        seen(&objects);

        let selection = WatchParams {
            label_selector: self.selection.label_selector.clone(),
            field_selector: self.selection.field_selector.clone(),
            ..WatchParams::default()
        };
        let mut events = pin!(call_api(self.api.watch(&selection, &version)).await?);
        self.failures.clear();
        let watch = async {
            while let Some(event) = events.try_next().await? {
                match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        objects.insert(object.name_any(), object)
                    }
                    WatchEvent::Deleted(object) => objects.remove(&object.name_any()),
                    WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                };
                seen(&objects);
            }
            Ok(())
        };
        // Spread out, so that agents which started together do not list together for ever.
        let limit = self.watch_for.mul_f64(1.0 - fastrand::f64() / 4.0);
        tokio::select! {
            ended = timeout(limit, watch) => ended.unwrap_or(Ok(())),
            () = self.doubts.next() => Ok(()),
        }
    }
}
