//! One bare lab for all the tests, in which each has a namespace and a node's name to itself.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_agent::Identity;
use fencepost_agent::api_reader::Reader;
use fencepost_core::watchdog::{ArmingPhase, Generation};
use fencepost_lab::{Lab, Options};
use fencepost_proto::crd::{NodeWatchdog, definitions};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;

use crate::relay::Relay;
use crate::until;

/// The name of a tenant's pod and of its ServiceAccount.
pub const AGENT: &str = "agent";

/// It ends with the process.
static LAB: OnceCell<Lab> = OnceCell::const_new();

async fn start_lab() -> Lab {
    let lab = Lab::start(Options { nodes: 1, bare: true, ..Options::default() }).await.unwrap();
    let crds = json!({"apiVersion": "v1", "kind": "List", "items": definitions()});
    lab.apply(&crds.to_string()).await.unwrap();
    let records = Api::<NodeWatchdog>::all(lab.client());
    until("NodeWatchdogs are served", async || records.list(&Default::default()).await.is_ok()).await;
    lab
}

pub struct Tenant {
    pub identity: Identity,
    /// What the agent's calls go through. The test's own do not.
    pub relay: Arc<Relay>,
    admin: Client,
    config: Config,
    _token: NamedTempFile,
}

impl Tenant {
    /// The agent's pod stands, and generation 1 is Armed for it.
    pub async fn new() -> Self {
        static TENANTS: AtomicU32 = AtomicU32::new(0);
        let name = format!("tenant-{}", TENANTS.fetch_add(1, Ordering::Relaxed));
        let lab = LAB.get_or_init(start_lab).await;

        // The lab's own client stopped with the runtime of the test that started it.
        let kubeconfig = Kubeconfig::read_from(lab.kubeconfig()).unwrap();
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        (config.proxy_url, config.default_retry, config.default_namespace) = (None, false, name.clone());
        let admin = Client::try_from(config.clone()).unwrap();

        apply(Api::<Namespace>::all(admin.clone()), &name, json!({})).await;
        apply(Api::<ServiceAccount>::default_namespaced(admin.clone()), AGENT, json!({})).await;
        let rights = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": name, "name": AGENT}],
        });
        apply(Api::<ClusterRoleBinding>::all(admin.clone()), &name, rights).await;
        let pod = apply(Api::<Pod>::default_namespaced(admin.clone()), AGENT, idle_pod()).await;

        let token = NamedTempFile::new().unwrap();
        std::fs::write(&token, lab.kubectl(&["create", "token", AGENT, "-n", &name]).await.unwrap().trim())
            .unwrap();
        let server = config.cluster_url.authority().unwrap().as_str().parse().unwrap();
        let (relay, address) = Relay::to(server).await;
        config.cluster_url = format!("https://{address}").parse().unwrap();
        config.auth_info =
            AuthInfo { token_file: Some(token.path().display().to_string()), ..AuthInfo::default() };

        let pod = pod.uid().unwrap().as_str().into();
        let identity = Identity { node_name: name, boot: "boot".into(), pod_name: AGENT.into(), pod };
        let tenant = Self { identity, relay, admin, config, _token: token };
        tenant.record(1, ArmingPhase::Armed).await;
        until("the agent has its rights", async || tenant.has_rights().await).await;
        tenant
    }

    pub fn reader(&self) -> Reader {
        Reader::new(self.config.clone(), self.identity.clone()).unwrap()
    }

    /// With the agent's credentials.
    pub fn client(&self) -> Client {
        self.config.clone().try_into().unwrap()
    }

    pub fn api<K: Object<Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::default_namespaced(self.admin.clone())
    }

    pub async fn apply<K: Object<Scope = NamespaceResourceScope>>(&self, name: &str, fields: Value) {
        apply(self.api::<K>(), name, fields).await;
    }

    pub async fn delete<K: Object<Scope = NamespaceResourceScope>>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn record(&self, generation: Generation, phase: ArmingPhase) {
        let Identity { node_name, boot, pod, .. } = &self.identity;
        let spec = json!({
            "nodeUID": "node", "generation": generation, "bootID": boot, "podUID": pod,
            "timeoutSeconds": 3, "leaseMilliseconds": 5_000, "witnesses": [], "agentRights": "",
        });
        let record = json!({"spec": spec, "status": {"phase": phase}});
        apply(Api::<NodeWatchdog>::all(self.admin.clone()), node_name, record).await;
    }

    pub async fn delete_record(&self) {
        self.delete_namesake::<NodeWatchdog>().await;
    }

    /// Leaves it terminating for good.
    pub async fn terminate_pod(&self) {
        let hold = Patch::Merge(json!({"metadata": {"finalizers": ["fencepost.dev/test"]}}));
        self.api::<Pod>().patch(AGENT, &PatchParams::default(), &hold).await.unwrap();
        self.delete::<Pod>(AGENT).await;
    }

    pub async fn lose_rights(&self) {
        self.delete_namesake::<ClusterRoleBinding>().await;
        until("the agent has lost its rights", async || !self.has_rights().await).await;
    }

    async fn has_rights(&self) -> bool {
        Api::<Pod>::default_namespaced(self.client()).get(AGENT).await.is_ok()
    }

    async fn delete_namesake<K: Object>(&self) {
        let api = Api::<K>::all(self.admin.clone());
        api.delete(&self.identity.node_name, &DeleteParams::default()).await.unwrap();
    }
}

/// A pod that is never scheduled.
pub fn idle_pod() -> Value {
    let containers = json!([{"name": "agent", "image": "none"}]);
    json!({"spec": {"schedulerName": "none", "serviceAccountName": AGENT, "containers": containers}})
}

pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned> Object for K {}

async fn apply<K: Object>(api: Api<K>, name: &str, mut fields: Value) -> K {
    fields["apiVersion"] = K::api_version(&()).into();
    fields["metadata"]["name"] = name.into();
    fields["kind"] = K::kind(&()).into();
    api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(fields)).await.unwrap()
}
