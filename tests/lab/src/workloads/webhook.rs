//! An admission webhook on VMIs, served by this process from inside the lab's network.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::vms::{Vms, vmi};
use crate::cluster::COMMAND_DEADLINE;
use crate::lab::Lab;
use crate::tls;
use crate::wait::eventually;

/// The supervisor's, on the switch.
const ADDRESS: &str = "198.18.0.2";
const PROBE: &str = "probe";

/// By the VMI's name.
type Counts = watch::Sender<BTreeMap<String, u32>>;

/// The lab's admin stands for KubeVirt's own accounts. Anyone else's change to a VMI's status is undone, as
/// KubeVirt does it, if the VMI's name begins with `reverted`, and denied if it begins with `denied`.
pub struct Webhook {
    counts: Counts,
    _server: JoinSet<Result<()>>,
}

impl Webhook {
    pub const NAME: &str = "vmis.lab.test";

    /// Returns once the API server calls it.
    pub async fn start(lab: &Lab, vms: &Vms) -> Result<Self> {
        let listener =
            lab.switch_network().await?.enter(|| Ok(std::net::TcpListener::bind((ADDRESS, 0))?))?;
        listener.set_nonblocking(true)?;
        let url = format!("https://{}/", listener.local_addr()?);
        let own = rcgen::generate_simple_self_signed([ADDRESS.to_owned()])?;
        let tls = tls::acceptor(&own.cert, &own.signing_key)?;
        let (counts, mut server) = (Counts::default(), JoinSet::new());
        server.spawn(serve(TcpListener::from_std(listener)?, tls, counts.clone()));

        let rule = json!({
            "apiGroups": ["kubevirt.io"],
            "apiVersions": ["v1"],
            "resources": ["virtualmachineinstances"],
            "operations": ["CREATE", "UPDATE"],
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": Self::NAME},
            "webhooks": [{
                "name": Self::NAME,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(own.cert.pem())},
                "rules": [rule],
            }],
        });
        lab.apply(configuration).await?;
        let webhook = Self { counts, _server: server };
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        eventually("the webhook to be called", COMMAND_DEADLINE, || async {
            vms.vmis.create(&dry_run, &vmi(PROBE, "n1", "Pending")?).await?;
            ensure!(webhook.patches(PROBE) > 0, "it has not been");
            Ok(())
        })
        .await?;
        Ok(webhook)
    }

    /// How often an outsider has tried to change the VMI's status.
    pub fn patches(&self, vmi: &str) -> u32 {
        self.counts.borrow().get(vmi).copied().unwrap_or_default()
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, counts: Counts) -> Result<()> {
    let routes = Router::new().route("/", post(review)).with_state(counts);
    loop {
        tokio::spawn(tls::serve_connection(listener.accept().await?.0, tls.clone(), routes.clone()));
    }
}

async fn review(State(counts): State<Counts>, Json(review): Json<Value>) -> Json<Value> {
    let request = &review["request"];
    let (name, old) = (request["name"].as_str().unwrap_or_default(), &request["oldObject"]["status"]);
    let is_foreign_change = request["userInfo"]["username"] != "admin" && request["object"]["status"] != *old;
    if is_foreign_change || name == PROBE {
        counts.send_modify(|counts| *counts.entry(name.to_owned()).or_default() += 1);
    }
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if is_foreign_change && name.starts_with("reverted") {
        let patch = json!([{"op": "replace", "path": "/status", "value": old}]);
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
    } else if is_foreign_change && name.starts_with("denied") {
        response["allowed"] = false.into();
        response["status"] = json!({"message": "not this one"});
    }
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
