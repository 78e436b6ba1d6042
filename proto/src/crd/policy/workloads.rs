//! A NodePolicy's `kubevirt` and `patroni`.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crd::read_duration;
use crate::crd::rules::{self, duration};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeVirtSpec {
    /// How long virt-handler's heartbeat may stay the same. It beats every 60 to 132 seconds. Default: 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration("1s", "24h"))]
    pub heartbeat_timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::workloads::patroni, transform = rules::no_unknown_fields)]
pub struct PatroniSpec {
    /// A cordoned node keeps its primaries while it has all of these labels, and nodes that have them are
    /// preferred as new homes. Default: none, so any cordon moves them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::selector::labels")]
    pub readiness_labels: Option<BTreeMap<String, String>>,
    /// How long to keep trying to move a primary. Default: 20m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = duration("1s", "24h"))]
    pub timeout: Option<String>,
    /// The pods that run Patroni, replicas included. Default: Zalando's and plain Patroni's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::selector::schema")]
    pub pod_selector: Option<LabelSelector>,
    /// Where to look for those pods. Default: in all namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::workloads::namespaces)]
    pub namespaces: Option<Vec<String>>,
    /// The port of Patroni's REST API. Default: 8008.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<u32>,
    /// A Secret in each pod's own namespace, with the REST API's `username` and `password`. A Role there must let
    /// the aggregator get it. It is sent only with tls or insecurePlainHTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::workloads::secret_name)]
    pub credentials_secret: Option<String>,
    /// Speak HTTPS to the REST API. Default: plain HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<PatroniTlsSpec>,
    /// Send the credentials without TLS. Whoever can read the pod network then learns them. Default: false.
    #[serde(rename = "insecurePlainHTTP", skip_serializing_if = "Option::is_none")]
    pub insecure_plain_http: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PatroniTlsSpec {
    /// A Secret in each pod's own namespace, whose key `ca.crt` holds the CA of Patroni's certificate.
    #[schemars(transform = rules::workloads::secret_name)]
    pub ca_secret: String,
    /// The name that the certificate must be for. It may hold `${pod}`, `${namespace}` and `${cluster}` (the pod's
    /// label cluster-name). Default: the pod's IP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::workloads::server_name)]
    pub server_name: Option<String>,
    /// A Secret in each pod's own namespace, with a client certificate in `tls.crt` and `tls.key`, for Patroni's
    /// verify_client. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rules::workloads::secret_name)]
    pub client_secret: Option<String>,
}

/// A [`PatroniSpec`] with its defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct PatroniSettings {
    pub readiness_labels: BTreeMap<String, String>,
    pub timeout: Duration,
    pub pods: Option<Selector>,
    pub namespaces: Option<Vec<String>>,
    pub port: u16,
    pub credentials_secret: Option<String>,
    pub tls: Option<PatroniTlsSpec>,
    pub insecure_plain_http: bool,
}

impl KubeVirtSpec {
    pub fn heartbeat_timeout(&self) -> Result<Duration, String> {
        let timeout = read_duration("kubevirt.heartbeatTimeout", &self.heartbeat_timeout)?;
        Ok(timeout.unwrap_or(Duration::from_secs(5 * 60)))
    }
}

impl PatroniSpec {
    pub fn settings(&self) -> Result<PatroniSettings, String> {
        let pods = self.pod_selector.clone().map(Selector::try_from).transpose();
        Ok(PatroniSettings {
            readiness_labels: self.readiness_labels.clone().unwrap_or_default(),
            timeout: read_duration("patroni.timeout", &self.timeout)?.unwrap_or(Duration::from_secs(20 * 60)),
            pods: pods.map_err(|error| format!("patroni.podSelector: {error}"))?,
            namespaces: self.namespaces.clone(),
            port: self.port.unwrap_or(8008).try_into().map_err(|_| "patroni.port must be at most 65535")?,
            credentials_secret: self.credentials_secret.clone(),
            tls: self.tls.clone(),
            insecure_plain_http: self.insecure_plain_http.unwrap_or(false),
        })
    }
}
