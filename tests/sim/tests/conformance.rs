//! One suite, run against the simulator's API server and against a real one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_lab::{Lab, Options, eventually};
use fencepost_proto::crd::{self, FenceDevice, NodeIncident};
use fencepost_sim::apiserver::{self, Body, Reply, Server, Watch};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, EvictParams, ListParams, Patch, Preconditions, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::test]
async fn the_server_in_memory_conforms() -> Result<()> {
    let state = Arc::new(Mutex::new((Server::default(), Vec::<(Watch, UnboundedSender<_>)>::new())));
    let client = apiserver::client(move |call, answer| {
        let (server, watches) = &mut *state.lock().unwrap();
        let _ = answer.send(server.handle(&call).map(|reply| match reply {
            Reply::Json(bytes) => Body::Whole(Some(bytes)),
            Reply::Watch(watch) => {
                let (sender, chunks) = unbounded_channel();
                watches.push((watch, sender));
                Body::Stream(chunks)
            }
        }));
        watches
            .retain_mut(|(watch, to)| to.send(watch.catch_up(server, |_| {})).is_ok() && !watch.is_expired);
    });
    suite(client).await
}

#[tokio::test]
async fn a_real_server_conforms() -> Result<()> {
    let lab = Lab::start(Options { nodes: 1, bare: true, ..Options::default() }).await?;
    for definition in crd::definitions() {
        Api::<CustomResourceDefinition>::all(lab.client()).create(&Default::default(), &definition).await?;
        let api = fencepost_lab::resource(lab.client(), &definition.spec.names.kind);
        eventually("a CRD to be served", PATIENCE, || async { Ok(api.list(&Default::default()).await?) })
            .await?;
    }
    let accounts = ["get", "serviceaccount", "default"];
    eventually("the default ServiceAccount", PATIENCE, || lab.kubectl(&accounts)).await?;
    suite(lab.client()).await
}

async fn suite(client: Client) -> Result<()> {
    versions_and_conflicts(Api::all(client.clone())).await?;
    status_is_apart(Api::all(client.clone())).await?;
    finalizers(Api::all(client.clone())).await?;
    patches(Api::all(client.clone())).await?;
    graceful_deletion(Api::namespaced(client.clone(), "default")).await?;
    watches(Api::namespaced(client.clone(), "default")).await?;
    expired_watch(Api::all(client)).await
}

fn object<K: DeserializeOwned>(json: Value) -> K {
    serde_json::from_value(json).expect("the test's own object")
}

fn code<T>(result: kube::Result<T>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    }
}

fn only(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

fn incident(metadata: Value) -> NodeIncident {
    object(json!({"metadata": metadata, "spec": {"nodeName": "gone"}}))
}

async fn versions_and_conflicts(api: Api<NodeIncident>) -> Result<()> {
    let (post, new) = (Default::default(), incident(json!({"name": "a"})));
    assert_eq!(code(api.get("a").await), 404);
    let first = api.create(&post, &new).await?;
    assert_eq!((code(api.create(&post, &new).await), first.metadata.generation), (409, Some(1)));
    assert_eq!(code(api.replace("a", &post, &new).await), 422, "it has no resourceVersion");
    assert_eq!(api.replace("a", &post, &first).await?.resource_version(), first.resource_version());

    let mut labelled = first.clone();
    labelled.labels_mut().insert("a".into(), "b".into());
    let mut second = api.replace("a", &post, &labelled).await?;
    assert_ne!(second.resource_version(), first.resource_version());
    assert_eq!((code(api.replace("a", &post, &first).await), second.metadata.generation), (409, Some(1)));
    second.status = Some(Default::default());
    let mut third = api.replace("a", &post, &second).await?;
    assert_eq!(third.metadata.generation, Some(2), "its status is no subresource");

    third.metadata.uid = Some("another".into());
    assert_eq!(code(api.replace("a", &post, &third).await), 409);
    assert_eq!(code(api.delete("a", &only("another")).await), 409);
    api.delete("a", &only(&first.uid().context("no UID")?)).await?;
    assert_eq!(code(api.replace("a", &post, &first).await), 404);
    assert_ne!(api.create(&post, &new).await?.uid(), first.uid());
    Ok(())
}

async fn status_is_apart(api: Api<FenceDevice>) -> Result<()> {
    let spec = json!({"nodeName": "gone", "level": 1, "agent": {"name": "fence_apc"}});
    let status = json!({"observedGeneration": 7});
    let device: FenceDevice = object(json!({"metadata": {"name": "a"}, "spec": spec, "status": status}));
    let mut stored = api.create(&Default::default(), &device).await?;
    assert_eq!(stored.status.unwrap_or_default(), Default::default());
    let view = |it: &FenceDevice| (it.spec.level, it.status.clone(), it.metadata.generation);
    (stored.spec.level, stored.status) = (Some(2), device.status.clone());
    let mut stored = api.replace_status("a", &Default::default(), &stored).await?;
    assert_eq!(view(&stored), (Some(1), device.status.clone(), Some(1)));
    (stored.spec.level, stored.status) = (Some(2), None);
    let stored = api.replace("a", &Default::default(), &stored).await?;
    assert_eq!(view(&stored), (Some(2), device.status, Some(2)));
    Ok(())
}

async fn finalizers(api: Api<NodeIncident>) -> Result<()> {
    api.create(&Default::default(), &incident(json!({"name": "b", "finalizers": ["example.com/a"]}))).await?;
    api.delete("b", &Default::default()).await?;
    let held = api.get("b").await?.metadata;
    assert_eq!((held.deletion_timestamp.is_some(), held.generation), (true, Some(2)));
    let set = async |finalizers: Value| {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": finalizers}}));
        code(api.patch("b", &Default::default(), &patch).await)
    };
    assert_eq!(set(json!(["example.com/a", "example.com/b"])).await, 422);
    assert_eq!((set(Value::Null).await, code(api.get("b").await)), (200, 404));
    Ok(())
}

async fn patches(api: Api<Node>) -> Result<()> {
    let params = Default::default();
    let condition = |type_: &str| json!({"type": type_, "status": "True", "reason": "Old"});
    let status = json!({"conditions": [condition("A"), condition("B")]});
    let metadata = json!({"name": "hollow", "annotations": {"a": "1", "b": "2"}});
    let first =
        api.create(&Default::default(), &object(json!({"metadata": metadata, "status": status}))).await?;

    let taint = |key: &str| json!([{"key": key, "effect": "PreferNoSchedule"}]);
    let merge = async |patch: Value| api.patch("hollow", &params, &Patch::Merge(patch)).await;
    merge(json!({"spec": {"taints": taint("a")}})).await?;
    let merged =
        merge(json!({"metadata": {"annotations": {"a": null}}, "spec": {"taints": taint("b")}})).await?;
    assert!(!merged.annotations().contains_key("a") && merged.annotations().contains_key("b"));
    assert_eq!(json!(merged.spec.context("no spec")?.taints), taint("b"));
    let stale = json!({"metadata": {"resourceVersion": first.resource_version()}, "spec": {"taints": []}});
    assert_eq!(code(merge(stale).await), 409);
    assert_eq!(code(merge(json!({"metadata": {"uid": "another"}})).await), 422);

    let edits = json!([{"type": "A", "$patch": "delete"}, {"type": "B", "status": "False", "reason": null}, condition("C")]);
    let patched = api
        .patch_status("hollow", &params, &Patch::Strategic(json!({"status": {"conditions": edits}})))
        .await?;
    let mut conditions = patched.status.and_then(|it| it.conditions).context("no conditions")?;
    conditions.retain(|it| it.type_.len() == 1);
    conditions.sort_by_key(|it| it.type_.clone());
    let seen: Vec<_> = conditions.iter().map(|it| (&*it.type_, &*it.status, it.reason.as_deref())).collect();
    assert_eq!(seen, [("B", "False", None), ("C", "True", Some("Old"))]);
    Ok(())
}

/// The Node `hollow` has no kubelet, so nothing else removes these pods.
async fn graceful_deletion(api: Api<Pod>) -> Result<()> {
    for (name, finalizers) in [("plain", json!([])), ("held", json!(["example.com/a"]))] {
        let spec = json!({"nodeName": "hollow", "containers": [{"name": "a", "image": "a"}]});
        let pod = json!({"metadata": {"name": name, "finalizers": finalizers}, "spec": spec});
        api.create(&Default::default(), &object(pod)).await?;
    }
    let count = async |fields| anyhow::Ok(api.list(&ListParams::default().fields(fields)).await?.items.len());
    assert_eq!((count("spec.nodeName=hollow").await?, count("spec.nodeName=other").await?), (2, 0));

    let grace_of =
        async |name| anyhow::Ok(api.get_opt(name).await?.map(|it| it.metadata.deletion_grace_period_seconds));
    let evict = |options| EvictParams { delete_options: options, ..Default::default() };
    assert_eq!(code(api.evict("plain", &evict(Some(only("another")))).await), 409);
    api.evict("plain", &evict(None)).await?;
    assert_eq!(grace_of("plain").await?, Some(Some(30)));
    for (name, grace, left) in
        [("plain", 60, Some(30)), ("plain", 20, Some(20)), ("plain", 0, None), ("held", 0, Some(0))]
    {
        api.delete(name, &DeleteParams::default().grace_period(grace)).await?;
        assert_eq!(grace_of(name).await?.flatten(), left, "{name} after {grace}");
    }
    api.patch("held", &Default::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await?;
    assert_eq!(grace_of("held").await?, None);
    Ok(())
}

async fn watches(api: Api<ConfigMap>) -> Result<()> {
    let version = api.list(&Default::default()).await?.metadata.resource_version.context("no version")?;
    let set = async |patch: Value| api.patch("a", &Default::default(), &Patch::Merge(patch)).await;
    api.create(&Default::default(), &object(json!({"metadata": {"name": "a", "labels": {"x/y": "1"}}})))
        .await?;
    for value in [json!("2"), Value::Null, json!("3")] {
        set(json!({"metadata": {"labels": {"x/y": value}}})).await?;
    }
    let params = WatchParams::default().labels("x/y").disable_bookmarks();
    let events = api.watch(&params, &version).await?.take(5).map_ok(|event| format!("{event:?}"));
    api.delete("a", &Default::default()).await?;
    let events: Vec<_> = tokio::time::timeout(PATIENCE, events.try_collect()).await??;
    assert_eq!(events, ["Added", "Modified", "Deleted", "Added", "Deleted"].map(|it| format!("{it} event")));
    Ok(())
}

/// A real server's history of a kind begins with its CRD, and this one's is 100 changes long.
async fn expired_watch(api: Api<NodeIncident>) -> Result<()> {
    for count in 0..110 {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"count": count.to_string()}}}));
        api.patch("a", &Default::default(), &patch).await?;
    }
    let events = api.watch(&WatchParams::default(), "1").await?;
    let events: Vec<_> = tokio::time::timeout(PATIENCE, events.try_collect()).await??;
    assert!(matches!(&events[..], [WatchEvent::Error(status)] if status.code == 410), "{events:?}");
    Ok(())
}
