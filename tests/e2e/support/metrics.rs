//! A pod's `/metrics`, through a port-forward.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fencepost_lab::NAMESPACE;
use fencepost_proto::names::{AGENT_PORT, AGGREGATOR, HEALTH_PORT};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::TestLab;

const DEADLINE: Duration = Duration::from_secs(10);

impl TestLab {
    pub async fn scrape(&self, pod: &Pod) -> Result<String> {
        let (pods, name) = (Api::<Pod>::namespaced(self.client(), NAMESPACE), pod.name_any());
        let port = if name.starts_with(AGGREGATOR) { HEALTH_PORT } else { AGENT_PORT };
        let ask = async {
            let mut forward = pods.portforward(&name, &[port]).await?;
            let mut tunnel = forward.take_stream(port).context("the port is not forwarded")?;
            tunnel.write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\n\r\n").await?;
            let mut answer = Vec::new();
            while !answer.ends_with(b"# EOF\n") {
                let read = tunnel.read_buf(&mut answer).await?;
                ensure!(read > 0, "cut short: {}", String::from_utf8_lossy(&answer));
            }
            Ok(String::from_utf8(answer)?)
        };
        let answer = timeout(DEADLINE, ask).await??;
        Ok(answer.split_once("\r\n\r\n").context("the answer has no body")?.1.to_owned())
    }
}
