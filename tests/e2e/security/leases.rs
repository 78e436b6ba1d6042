//! The agent of n1, with its real token and the keys that the leader gives it, and the leases of n2.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fencepost_lab::{Host, NAMESPACE};
use fencepost_proto::clock::mono;
use fencepost_proto::convert::micros;
use fencepost_proto::names::{AGENT_PORT, CA, TOKEN_AUDIENCE};
use fencepost_proto::peer::{Key, LEASE_PATH};
use fencepost_proto::v1::directive::Kind;
use fencepost_proto::v1::{Assignment, LeaseRequest, Report, Watchdog};
use prost::Message;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic::Code;

use super::{call, refusal};
use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, scenario, until};

#[test]
fn an_agent_gets_no_lease_of_another_node_and_none_twice() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        lab.enforce(json!({"fencing": {"methods": ["Watchdog"]}})).await?;
        lab.armed(&lab.nodes()).await?;
        the_leader_tells_it_nothing_meant_for_another(lab).await.context("the leader")?;
        no_key_that_it_has_is_good_for_another(lab).await.context("the witness")?;

        let token = lab.agent_token("n1", None).await?;
        let secret =
            lab.kubectl(&["get", "secret", CA, "-n", NAMESPACE, "-o", "name", "--token", &token]).await;
        let refusal = secret.err().context("it can read the secret behind all keys")?;
        ensure!(format!("{refusal:#}").contains("Forbidden"), "the Secret was not refused by RBAC");
        lab.check_nobody_rebooted().await
    })
}

async fn the_leader_tells_it_nothing_meant_for_another(lab: &TestLab) -> Result<()> {
    let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
    let (own, other) = (lab.first_report("n1").await?, lab.first_report("n2").await?);
    let watchdog = Some(Watchdog { wants_lease: true, ..Watchdog::default() });
    for (what, report) in [
        ("another node", Report { pod_uid: own.pod_uid.clone(), ..other.clone() }),
        ("another pod", Report { pod_uid: other.pod_uid, ..own }),
    ] {
        let answer = call(lab, &token, Report { watchdog: watchdog.clone(), ..report }).await?;
        let code = refusal(answer).await.context(what)?;
        ensure!(code == Code::PermissionDenied, "a report that names {what}: {code:?}");
    }
    Ok(())
}

async fn no_key_that_it_has_is_good_for_another(lab: &TestLab) -> Result<()> {
    let (n1, n2, n3) = (lab.seen("n1").await?.uid, lab.seen("n2").await?.uid, lab.seen("n3").await?.uid);
    let Assignment { arming, wards, .. } = until("an assignment", || assignment(lab, "n1")).await?;
    let arming = arming.filter(|arming| arming.node_uid == n1).context("it was not sent its own arming")?;
    let request = |key: &[u8], holder: &str, generation| {
        // The lab's nodes share this clock.
        let key = Key::new(key).context("a short key")?;
        anyhow::Ok(key.request(&holder.into(), generation, micros(mono().uptime())))
    };

    // The real agent may get in between, with a later request.
    let own_key = &arming.witnesses.iter().find(|witness| witness.uid == n3).context("n3 is no witness")?.key;
    let granted = until("n3 to grant n1 a lease", || async {
        let request = request(own_key, &n1, arming.generation)?;
        ensure!(is_granted(lab, &request).await?, "it refuses");
        Ok(request)
    });
    ensure!(!is_granted(lab, &granted.await?).await?, "a replayed request was granted");

    let generation = wards.iter().find(|ward| ward.holder_uid == n2).context("n2 is no ward")?.generation;
    for key in wards.iter().map(|ward| &ward.key).chain(arming.witnesses.iter().map(|witness| &witness.key)) {
        ensure!(!is_granted(lab, &request(key, &n2, generation)?).await?, "n1 got a lease of n2");
    }
    Ok(())
}

async fn assignment(lab: &TestLab, node: &str) -> Result<Assignment> {
    let token = lab.agent_token(node, Some(TOKEN_AUDIENCE)).await?;
    let mut directives = call(lab, &token, lab.first_report(node).await?).await??.into_inner();
    // A leader that has lost its watches for a moment does not answer this one report.
    match timeout(Duration::from_secs(5), directives.message()).await??.and_then(|directive| directive.kind) {
        Some(Kind::Assignment(assignment)) => Ok(assignment),
        _ => bail!("the leader sent no assignment"),
    }
}

/// Asks n3, from n1.
async fn is_granted(lab: &TestLab, request: &LeaseRequest) -> Result<bool> {
    let mut witness =
        lab.connect("n1", SocketAddr::new("n3".parse::<Host>()?.ipv4().into(), AGENT_PORT)).await?;
    let head = format!("POST {LEASE_PATH} HTTP/1.1\r\ncontent-length: {}\r\n\r\n", request.encoded_len());
    witness.write_all(&[head.into_bytes(), request.encode_to_vec()].concat()).await?;
    let mut status = [0; 12];
    timeout(TIMEOUT, witness.read_exact(&mut status)).await??;
    match &status {
        b"HTTP/1.1 200" => Ok(true),
        b"HTTP/1.1 403" => Ok(false),
        _ => bail!("n3 answered {}", status.escape_ascii()),
    }
}
