//! Who asks for something, as the API server knows them, and why.

use clap::Args;
use fencepost_proto::core::incident::{Author, RequestKind};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Api;
use kube::api::PostParams;

use crate::arguments;
use crate::cluster::Cluster;
use crate::output::warn;

#[derive(Args)]
pub struct Reason {
    /// Why, for the record. It is stored together with your user name
    #[arg(long, value_name = "TEXT", value_parser = arguments::reason)]
    pub reason: Option<String>,
}

impl Reason {
    pub async fn author(&self, cluster: &Cluster, request: RequestKind) -> Author {
        let user = user(cluster).await.unwrap_or_default();
        Author { request, user, reason: self.reason.clone().unwrap_or_default() }
    }
}

/// A request must not fail for want of a name.
pub async fn user(cluster: &Cluster) -> Option<String> {
    let (reviews, params) = (Api::all(cluster.client()), PostParams::default());
    let review = cluster.call(reviews.create(&params, &SelfSubjectReview::default())).await;
    let review = review.inspect_err(|error| warn(&format!("the record will not name you: {error:#}")));
    review.ok()?.status?.user_info?.username
}
