//! Which node a caller speaks for, by a TokenReview of its projected token.

use fencepost_core::ids::NodeUid;
use fencepost_proto::{names, v1};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewStatus};
use kube::api::PostParams;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::index::Index;
use crate::kubernetes::api;

const MAX_TOKEN_BYTES: usize = 8 * 1024;

pub(super) fn bearer(metadata: &MetadataMap) -> Result<&str, Status> {
    let token = metadata.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
    token.ok_or_else(|| Status::unauthenticated("send the projected token as a bearer token"))
}

/// A caller whose token is that of the agent on `node`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub node: String,
    node_uid: NodeUid,
    pod_uid: String,
}

impl Agent {
    /// UNAVAILABLE means that the token could not be checked. Any other error means that it is not an agent's.
    pub(super) async fn authenticate(client: &Client, token: &str) -> Result<Self, Status> {
        let review = json!({"spec": {"token": token, "audiences": [names::TOKEN_AUDIENCE]}});
        let review: TokenReview =
            serde_json::from_value(review).map_err(|_| Status::internal("cannot build a review"))?;
        let reviewed = api::call(Api::all(client.clone()).create(&PostParams::default(), &review)).await;
        let reviewed =
            reviewed.map_err(|error| Status::unavailable(format!("cannot check the token: {error}")))?;
        Self::from_review(reviewed.status.unwrap_or_default())
    }

    pub fn from_review(review: TokenReviewStatus) -> Result<Self, Status> {
        let for_us = review.audiences.iter().flatten().any(|audience| audience == names::TOKEN_AUDIENCE);
        if review.authenticated != Some(true) || !for_us {
            return Err(Status::unauthenticated(format!(
                "the token is not valid for {}",
                names::TOKEN_AUDIENCE
            )));
        }
        let user = review.user.unwrap_or_default();
        if user.username != Some(format!("system:serviceaccount:{}:{}", names::NAMESPACE, names::AGENT)) {
            return Err(Status::permission_denied("the token is not of the agent's ServiceAccount"));
        }
        let extra = user.extra.unwrap_or_default();
        let claim = |name| extra.get(&format!("authentication.kubernetes.io/{name}"))?.first().cloned();
        let (Some(node), Some(pod_uid)) = (claim("node-name"), claim("pod-uid")) else {
            return Err(Status::permission_denied("the token is not bound to a pod on a node"));
        };
        Ok(Self { node, node_uid: claim("node-uid").unwrap_or_default().into(), pod_uid })
    }

    /// The Node that this report may count for. `last` is the one that the report before it counted for, which saves
    /// a search by name while that Node exists.
    pub(super) fn authorize(
        &self,
        index: &Index,
        last: Option<&NodeUid>,
        report: &v1::Report,
    ) -> Result<NodeUid, Status> {
        let node = last.and_then(|uid| index.cluster.node(uid)).or_else(|| index.node(&self.node));
        let node = node.ok_or_else(|| Status::unavailable("this replica does not know the node"))?;
        if report.pod_uid != self.pod_uid && !report.pod_uid.is_empty() {
            return Err(Status::permission_denied("the report names another pod than the token"));
        }
        // A token outlives a Node that is made again under its name. The boot ID shows that it is the same machine.
        if node.facts.uid != self.node_uid && node.facts.boot.as_str() != report.boot_id {
            return Err(Status::permission_denied("the token is for an earlier Node of this name"));
        }
        Ok(node.facts.uid.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_is_missing_or_too_long_is_refused_without_a_review() {
        let length = |header: String| {
            let mut metadata = MetadataMap::new();
            metadata.insert("authorization", header.parse().unwrap());
            bearer(&metadata).ok().map(str::len)
        };
        let of = |bytes| length(format!("Bearer {}", "x".repeat(bytes)));
        assert_eq!([0, 1, 8192, 8193].map(of), [None, Some(1), Some(8192), None]);
        assert_eq!(length("Basic x".into()), None);
        assert!(bearer(&MetadataMap::new()).is_err());
    }
}
