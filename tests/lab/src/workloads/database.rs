//! Real Patroni and PostgreSQL, with the lab's API server as their store.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::process::Command;

use super::layout::{API_LOGIN, Layout, PROGRAMS};
use crate::cluster::COMMAND_DEADLINE;
use crate::lab::Lab;
use crate::namespace::Network;
use crate::process::CommandExt;
use crate::product::NAMESPACE;
use crate::tools;
use crate::wait::eventually;

#[derive(Clone)]
pub struct Database {
    pub pods: Api<Pod>,
    store: Api<ConfigMap>,
    layout: Arc<Layout>,
    network: Arc<Network>,
    psql: PathBuf,
}

impl Lab {
    /// Makes the namespace if need be, and returns once every replica is streaming.
    pub async fn database(&self, layout: Layout) -> Result<Database> {
        let tools = tools::patroni().await?;
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": layout.namespace}});
        self.apply(format!("{namespace}\n{}", layout.manifests(&tools))).await?;
        let database = Database {
            pods: Api::namespaced(self.client(), &layout.namespace),
            store: Api::namespaced(self.client(), &layout.namespace),
            layout: Arc::new(layout),
            network: Arc::new(self.switch_network().await?),
            psql: tools.join(PROGRAMS).join("psql"),
        };
        database.settled().await?;
        Ok(database)
    }

    /// Stores a Secret beside a database, and lets the aggregator read it.
    pub async fn share_secret(&self, namespace: &str, name: &str, values: Value) -> Result<()> {
        let (metadata, rbac) = (json!({"name": name, "namespace": namespace}), "rbac.authorization.k8s.io");
        let items = json!([
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values},
            {
                "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata,
                "rules": [{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]}],
            },
            {
                "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": "fencepost-aggregator", "namespace": NAMESPACE}],
            },
        ]);
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": items})).await
    }
}

impl Database {
    /// The pod that holds Patroni's lock.
    pub async fn leader(&self) -> Result<String> {
        let lock = self.store.get(&format!("{}-leader", self.layout.name)).await?;
        lock.annotations().get("leader").filter(|name| !name.is_empty()).cloned().context("nobody leads")
    }

    /// Waits until every replica streams on the leader's timeline, and returns Patroni's list of members.
    pub async fn settled(&self) -> Result<Vec<Value>> {
        eventually(&format!("the cluster {} to settle", self.layout.name), COMMAND_DEADLINE, || async {
            let (leader, cluster) = (self.leader().await?, self.request("GET /cluster", &Value::Null).await?);
            let members: Vec<Value> =
                serde_json::from_value(serde_json::from_str::<Value>(&cluster)?["members"].take())?;
            let timeline =
                &members.iter().find(|it| it["name"] == leader).context("no leader is listed")?["timeline"];
            let is_settled = |member: &Value| {
                let state = if member["role"] == "leader" { "running" } else { "streaming" };
                member["state"] == state && member["timeline"] == *timeline
            };
            let lacks_standby = self.layout.settings["synchronous_mode"] == true
                && !members.iter().any(|member| member["role"] == "sync_standby");
            let whole = members.len() == self.layout.members.len();
            ensure!(whole && members.iter().all(is_settled) && !lacks_standby, "{cluster}");
            Ok(members)
        })
        .await
    }

    pub async fn address(&self, pod: &str) -> Result<String> {
        self.pods.get(pod).await?.status.and_then(|status| status.pod_ip).context("the pod has no address")
    }

    /// Sends the leader's Patroni a request such as `PATCH /config`, and returns the body of a success.
    pub async fn request(&self, line: &str, body: &Value) -> Result<String> {
        let address = format!("{}:8008", self.address(&self.leader().await?).await?).parse()?;
        let (login, body) = (BASE64_STANDARD.encode(API_LOGIN.join(":")), body.to_string());
        let body = if line.starts_with("GET") { "" } else { &body };
        let head =
            format!("{line} HTTP/1.0\r\nAuthorization: Basic {login}\r\nContent-Length: {}", body.len());
        let (socket, request) =
            (self.network.enter(|| Ok(TcpSocket::new_v4()?))?, format!("{head}\r\n\r\n{body}"));
        let answer = async {
            let stream = socket.connect(address).await?;
            let Some(tls) = &self.layout.tls else { return exchange(stream, &request).await };
            exchange(tls.connector()?.connect(tls.name.clone().try_into()?, stream).await?, &request).await
        };
        let answer = tokio::time::timeout(COMMAND_DEADLINE, answer).await??;
        ensure!(answer.starts_with("HTTP/1.0 2"), "Patroni answered {answer}");
        Ok(answer.split_once("\r\n\r\n").unwrap_or_default().1.to_owned())
    }

    pub async fn sql(&self, pod: &str, statement: &str) -> Result<String> {
        Ok(self.psql(pod).await?.run_with_input(statement, COMMAND_DEADLINE).await?.trim().to_owned())
    }

    pub(super) async fn psql(&self, pod: &str) -> Result<Command> {
        let mut psql = self.network.command(&self.psql);
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        psql.arg(format!(
            "host={} user=postgres connect_timeout=2 sslmode=disable",
            self.address(pod).await?
        ));
        Ok(psql)
    }
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &str) -> Result<String> {
    let mut answer = String::new();
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    Ok(answer)
}
