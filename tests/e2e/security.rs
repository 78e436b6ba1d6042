//! What a caller with a real token can and cannot do. `reports.rs` has the tokens that open nothing, and
//! `validation/admission.rs` the ConfigMap transport.

mod leases;
mod renewal;

use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use fencepost_lab::NAMESPACE;
use fencepost_proto::names::{AGENT, TOKEN_AUDIENCE};
use fencepost_proto::v1::intake_client::IntakeClient;
use fencepost_proto::v1::{Directive, Report};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::timeout;
use tonic::codegen::http;
use tonic::{Code, Response, Status, Streaming};
use tower::ServiceExt;

use crate::support::Cluster::ThreeNodes;
use crate::support::{TIMEOUT, TestLab, call_with, scenario, until};

type Answer = Result<Response<Streaming<Directive>>, Status>;

async fn call(lab: &TestLab, token: &str, report: Report) -> Result<Answer> {
    Ok(IntakeClient::new(lab.intake().await?).connect(call_with(token, report)?).await)
}

/// The code that ends a call which is told nothing else.
async fn refusal(answer: Answer) -> Result<Code> {
    let first = async { answer?.into_inner().message().await };
    let first = timeout(TIMEOUT, first).await.context("the call goes on")?;
    Ok(first.err().context("the call was not refused")?.code())
}

#[test]
fn a_pod_that_is_no_agent_cannot_report_whatever_it_is_called() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let metadata = json!({"name": AGENT, "namespace": "default"});
        lab.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let containers = json!([{"name": "agent", "image": "none", "imagePullPolicy": "Never"}]);
        let spec = json!({"nodeName": "n1", "serviceAccountName": AGENT, "containers": containers});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string();
        until("the pod to be made", || lab.apply(&pod)).await?;

        for (namespace, kind, name) in [("default", "Pod", AGENT), (NAMESPACE, "Node", "n1")] {
            let create = ["create", "token", AGENT, "-n", namespace, "--audience", TOKEN_AUDIENCE];
            let binding = ["--bound-object-kind", kind, "--bound-object-name", name];
            let token = lab.kubectl(&[&create[..], &binding].concat()).await?;
            let answer = call(lab, token.trim(), lab.first_report("n1").await?).await?;
            let code = answer.err().map(|status| status.code());
            ensure!(code == Some(Code::PermissionDenied), "a token in {namespace} for a {kind}: {code:?}");
        }
        Ok(())
    })
}

#[test]
fn bytes_that_are_no_report_end_their_own_stream_and_are_counted() -> Result<()> {
    scenario(ThreeNodes, async |lab| {
        let token = lab.agent_token("n1", Some(TOKEN_AUDIENCE)).await?;
        let framed =
            |flag: u8, length: u32, message: &[u8]| [&[flag], &length.to_be_bytes()[..], message].concat();
        for (what, bytes, goes_on, cause) in [
            ("no protobuf", framed(0, 4, &[0xff; 4]), true, "malformed"),
            ("text that is not UTF-8", framed(0, 3, &[0x0a, 1, 0xff]), true, "malformed"),
            ("groups nested 16,000 deep", framed(0, 16_000, &[0x7b; 16_000]), true, "malformed"),
            ("compression that nobody agreed on", framed(1, 0, &[]), true, "malformed"),
            ("no gRPC frame", b"GET / HTTP/1.1".to_vec(), true, "malformed"),
            ("half a message", framed(0, 100, &[0x0a]), false, "malformed"),
            ("the mere announcement of 4 GiB", framed(0, u32::MAX, &[]), true, "oversized"),
        ] {
            let before = lab.dropped(cause).await?;
            let with_these_bytes = lab.intake().await?.map_request(move |request: http::Request<_>| {
                let rest = stream::pending().take(goes_on.into());
                let body = stream::iter([Ok::<_, Infallible>(bytes.clone())]).chain(rest);
                request.map(|_| tonic::body::Body::new(axum::body::Body::from_stream(body)))
            });
            let answer =
                IntakeClient::new(with_these_bytes).connect(call_with(&token, Report::default())?).await;
            let code = refusal(answer).await.context(what)?;
            ensure!(code == Code::InvalidArgument, "{what}: {code:?}");
            ensure!(lab.dropped(cause).await? == before + 1, "{what} was not counted as {cause}");
        }
        lab.wait_for_verdict("n1", "Healthy").await?;
        lab.check_no_incident().await
    })
}
