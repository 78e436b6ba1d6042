//! The objects of a Patroni cluster. Its pods take Python, Patroni and PostgreSQL from the host, read-only.

use std::path::Path;

use serde_json::{Value, json};

use super::Certificates;
use crate::image::BUSYBOX;

/// What the REST API asks of a request that changes something.
pub const API_LOGIN: [&str; 2] = ["patroni", "lab-password"];
pub(super) const PROGRAMS: &str = "postgresql/usr/lib/postgresql/15/bin";

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub namespace: String,
    pub name: String,
    /// Each one's node and tags. The first leads. Their pods are `NAME-a-0`, `NAME-b-0` and so on.
    pub members: Vec<(String, Value)>,
    /// Further settings of the cluster, such as `synchronous_mode`.
    pub settings: Value,
    /// Zalando's labels, where the default is those of Patroni's own example.
    pub zalando: bool,
    /// With these, the REST API speaks TLS, and a request that changes something needs a client certificate.
    pub tls: Option<Certificates>,
}

impl Layout {
    pub fn new(namespace: &str, name: &str, nodes: &[&str]) -> Self {
        let members = nodes.iter().map(|node| (node.to_string(), json!({}))).collect();
        Self {
            namespace: namespace.into(),
            name: name.into(),
            members,
            settings: json!({}),
            ..Self::default()
        }
    }

    pub(super) fn manifests(&self, tools: &Path) -> Value {
        let (name, namespace) = (&self.name, &self.namespace);
        let metadata = json!({"name": name, "namespace": namespace});
        let rbac = "rbac.authorization.k8s.io";
        let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
        let mut items = vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata,
                "rules": [{"apiGroups": [""], "resources": ["configmaps", "pods"], "verbs": verbs}],
            }),
            json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            }),
        ];
        items.extend(self.tls.as_ref().map(|tls| {
            let files = json!({"ca.crt": tls.ca, "tls.crt": tls.certificate, "tls.key": tls.key});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files})
        }));
        items.extend(
            ('a'..).zip(&self.members).map(|(letter, (node, tags))| self.member(letter, node, tags, tools)),
        );
        json!({"apiVersion": "v1", "kind": "List", "items": items})
    }

    fn labels(&self) -> Value {
        json!({"application": if self.zalando { "spilo" } else { "patroni" }, "cluster-name": self.name})
    }

    /// A StatefulSet for each member ties it to its node, as a local volume would.
    fn member(&self, letter: char, node: &str, tags: &Value, tools: &Path) -> Value {
        let name = format!("{}-{letter}", self.name);
        let mut labels = self.labels();
        labels["member"] = name.clone().into();
        let borrowed = [
            ("usr", Path::new("/usr").to_owned(), "/usr"),
            ("lib", "/usr/lib".into(), "/lib"),
            ("lib64", "/usr/lib64".into(), "/lib64"),
            ("tools", tools.to_owned(), "/opt/patroni"),
            ("passwd", tools.join("passwd"), "/etc/passwd"),
        ];
        let mut mounts =
            vec![json!({"name": "data", "mountPath": "/tmp"}), json!({"name": "tls", "mountPath": "/tls"})];
        let mut volumes = vec![
            json!({"name": "data", "emptyDir": {}}),
            json!({"name": "tls", "secret": {"secretName": self.name, "optional": true}}),
        ];
        for (name, path, at) in borrowed {
            mounts.push(json!({"name": name, "mountPath": at, "readOnly": true}));
            volumes.push(json!({"name": name, "hostPath": {"path": path}}));
        }
        let container = json!({
            "name": "postgres",
            "image": BUSYBOX,
            "command": ["/opt/patroni/bin/python3", "-m", "patroni"],
            "env": [
                {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
                {"name": "PATRONI_CONFIGURATION", "value": self.configuration(&name, letter == 'a', tags).to_string()},
            ],
            "volumeMounts": mounts,
        });
        let pod = json!({
            "serviceAccountName": self.name,
            "nodeSelector": {"kubernetes.io/hostname": node},
            "securityContext": {"runAsUser": 999, "runAsGroup": 999},
            "containers": [container],
            "volumes": volumes,
        });
        json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        })
    }

    fn configuration(&self, member: &str, bootstraps: bool, tags: &Value) -> Value {
        let [username, password] = API_LOGIN;
        let mut kubernetes = json!({"namespace": self.namespace, "labels": self.labels()});
        if self.zalando {
            (kubernetes["role_label"], kubernetes["leader_label_value"]) =
                ("spilo-role".into(), "master".into());
        }
        let mut configuration = json!({
            "scope": self.name,
            "name": format!("{member}-0"),
            "tags": tags,
            "kubernetes": kubernetes,
            "watchdog": {"mode": "off"},
            "restapi": {
                "listen": "0.0.0.0:8008",
                "connect_address": "$(POD_IP):8008",
                "authentication": {"username": username, "password": password},
            },
            "postgresql": {
                "listen": "0.0.0.0:5432",
                "connect_address": "$(POD_IP):5432",
                "bin_dir": format!("/opt/patroni/{PROGRAMS}"),
                "data_dir": "/tmp/data",
                "pgpass": "/tmp/pgpass",
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "standby"}},
                "pg_hba": ["local all all trust", "host all all all trust", "host replication all all trust"],
                "basebackup": {"checkpoint": "fast"},
                "parameters": {"unix_socket_directories": "/tmp", "shared_buffers": "16MB", "jit": "off"},
            },
        });
        if self.tls.is_some() {
            for section in ["restapi", "ctl"] {
                configuration[section]["certfile"] = "/tls/tls.crt".into();
                configuration[section]["keyfile"] = "/tls/tls.key".into();
            }
            configuration["restapi"]["cafile"] = "/tls/ca.crt".into();
            configuration["restapi"]["verify_client"] = "optional".into();
        }
        if bootstraps {
            // By default a cluster would take ten seconds over each step of its start.
            let mut settings = self.settings.clone();
            settings["loop_wait"] = 1.into();
            configuration["bootstrap"] =
                json!({"dcs": settings, "initdb": ["no-sync", {"wal-segsize": "1"}]});
        }
        configuration
    }
}
