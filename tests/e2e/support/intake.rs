//! Calling the leader's intake as an agent does.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use fencepost_lab::NAMESPACE;
use fencepost_lab::channel_over;
use fencepost_proto::names::{AGGREGATOR, CA, CA_CERT_KEY, INTAKE_PORT};
use fencepost_proto::v1::Report;
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use tonic::Request;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use super::TestLab;

impl TestLab {
    /// The CA's certificate, as agents find it.
    pub async fn published_ca(&self) -> Result<String> {
        let ca = Api::<ConfigMap>::namespaced(self.client(), NAMESPACE).get(CA).await?;
        ca.data.unwrap_or_default().remove(CA_CERT_KEY).context("the CA has no certificate")
    }

    /// One connection from n1.
    pub async fn intake(&self) -> Result<Channel> {
        let ca = Certificate::from_pem(self.published_ca().await?);
        let tls = ClientTlsConfig::new().ca_certificate(ca).domain_name(AGGREGATOR);
        let ip = self.leader().await?.status.and_then(|status| status.pod_ip);
        let address = SocketAddr::new(ip.context("the leader has no IP")?.parse()?, INTAKE_PORT);
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)?;
        channel_over(self.connect("n1", address).await?, endpoint).await
    }

    /// The first report of the node's present boot, which is older than its agent's latest.
    pub async fn first_report(&self, node: &str) -> Result<Report> {
        let boot_id = self.boot_id(node).await?;
        let pod_uid = self.agent(node).await?.uid().unwrap_or_default();
        Ok(Report { node_name: node.to_owned(), boot_id, pod_uid, sequence: 1, ..Report::default() })
    }

    /// How many reports the leader has dropped for this cause.
    pub async fn dropped(&self, cause: &str) -> Result<u64> {
        Ok(self.overview().await?.dropped_reports.remove(cause).unwrap_or_default())
    }
}

/// A call that sends one report and stays open.
pub fn call_with(token: &str, report: Report) -> Result<Request<impl Stream<Item = Report> + use<>>> {
    let mut request = Request::new(stream::iter([report]).chain(stream::pending()));
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse()?);
    Ok(request)
}
