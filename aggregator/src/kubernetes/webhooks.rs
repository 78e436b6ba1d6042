//! The admission webhooks that a failover would have to pass, and where their servers run.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fencepost_proto::names;
use fencepost_proto::objects::{self, Namespace};
use hyper::Uri;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::discovery::v1::{self as discovery, Endpoint};
use kube::api::{ListParams, ObjectMeta};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;

use super::{api, list};

/// An API group, a resource and an operation.
type Write = (&'static str, &'static str, &'static str);

const INCIDENTS: [Write; 2] =
    [("fencepost.dev", "nodeincidents", "CREATE"), ("fencepost.dev", "nodeincidents", "UPDATE")];
const LEASES: [Write; 1] = [("coordination.k8s.io", "leases", "UPDATE")];
const PODS: [Write; 2] = [("", "pods", "CREATE"), ("", "pods", "DELETE")];
const NODES: [Write; 1] = [("", "nodes", "UPDATE")];

/// A mutating webhook has all the fields of a validating one.
#[derive(Deserialize, Resource)]
#[resource(inherit = MutatingWebhookConfiguration)]
struct Mutating {
    #[serde(deserialize_with = "objects::metadata")]
    metadata: ObjectMeta,
    webhooks: Option<Vec<ValidatingWebhook>>,
}

#[derive(Deserialize, Resource)]
#[resource(inherit = ValidatingWebhookConfiguration)]
struct Validating {
    #[serde(deserialize_with = "objects::metadata")]
    metadata: ObjectMeta,
    webhooks: Option<Vec<ValidatingWebhook>>,
}

#[derive(Deserialize, Resource)]
#[resource(inherit = discovery::EndpointSlice)]
struct EndpointSlice {
    #[serde(deserialize_with = "objects::metadata")]
    metadata: ObjectMeta,
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Service { namespace: String, name: String },
    Address(IpAddr),
}

/// A webhook that fails closed on one of a failover's writes.
pub struct Webhook(ValidatingWebhook);

pub async fn failing_closed(client: &Client) -> Result<Vec<Webhook>, api::Error> {
    let all = ListParams::default;
    let (mutating, validating) = tokio::try_join!(
        list::picking(Api::all(client.clone()), all(), |it: Mutating| it.webhooks),
        list::picking(Api::all(client.clone()), all(), |it: Validating| it.webhooks),
    )?;
    let is_in_the_way = |webhook: &Webhook| {
        webhook.0.failure_policy.as_deref() != Some("Ignore")
            && [&INCIDENTS[..], &LEASES, &PODS, &NODES].iter().any(|writes| webhook.sees(writes))
    };
    Ok(mutating.into_iter().chain(validating).flatten().map(Webhook).filter(is_in_the_way).collect())
}

/// The nodes on which the Service has a pod that is ready.
pub async fn nodes_serving(
    client: &Client,
    namespace: &str,
    service: &str,
) -> Result<BTreeSet<String>, api::Error> {
    let params = ListParams::default().labels(&format!("kubernetes.io/service-name={service}"));
    let slices =
        list::picking(Api::namespaced(client.clone(), namespace), params, |it: EndpointSlice| it.endpoints);
    // `ready` is always true if the Service publishes addresses that are not.
    let is_serving =
        |it: &Endpoint| it.conditions.as_ref().and_then(|it| it.serving.or(it.ready)) != Some(false);
    Ok(slices
        .await?
        .into_iter()
        .flatten()
        .filter(is_serving)
        .map(|it| it.node_name.unwrap_or_default())
        .collect())
}

impl Webhook {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn server(&self) -> Option<Server> {
        let config = &self.0.client_config;
        if let Some(service) = config.service.clone() {
            return Some(Server::Service { namespace: service.namespace, name: service.name });
        }
        let url: Uri = config.url.as_ref()?.parse().ok()?;
        url.host()?.trim_matches(['[', ']']).parse().ok().map(Server::Address)
    }

    /// Whether its server could start elsewhere although the webhook refuses everything. One that looks only at some
    /// objects is taken to spare those that matter.
    pub async fn can_move(&self, client: &Client) -> Result<bool, api::Error> {
        let is_narrowed = self.0.object_selector.as_ref().is_some_and(|it| *it != Default::default())
            || self.0.match_conditions.as_ref().is_some_and(|it| !it.is_empty());
        let stops_fencing =
            self.sees(&INCIDENTS) || (self.sees(&LEASES) && self.selects(client, names::NAMESPACE).await?);
        let stops_its_server = match &self.0.client_config.service {
            Some(service) => self.sees(&PODS) && self.selects(client, &service.namespace).await?,
            None => true,
        };
        Ok(is_narrowed || !(stops_fencing || stops_its_server))
    }

    fn sees(&self, writes: &[Write]) -> bool {
        let covers = |listed: &Option<Vec<String>>, wanted: &str| {
            listed.iter().flatten().any(|it| [wanted, "*", "*/*"].contains(&it.as_str()))
        };
        self.0.rules.iter().flatten().any(|rule| {
            writes.iter().any(|(group, resource, operation)| {
                let other_scope =
                    if matches!(*resource, "pods" | "leases") { "Cluster" } else { "Namespaced" };
                covers(&rule.api_groups, group)
                    && covers(&rule.resources, resource)
                    && covers(&rule.operations, operation)
                    && rule.scope.as_deref() != Some(other_scope)
            })
        })
    }

    async fn selects(&self, client: &Client, namespace: &str) -> Result<bool, api::Error> {
        let selector =
            Selector::try_from(self.0.namespace_selector.clone().unwrap_or_default()).unwrap_or_default();
        let namespace = api::call(Api::<Namespace>::all(client.clone()).get_opt(namespace)).await?;
        Ok(namespace.is_some_and(|namespace| selector.matches(namespace.labels())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_rule_is_matched_by_group_resource_operation_and_scope() {
        for (group, resource, operation, scope, expected) in [
            ("*", "*", "*", "*", [true, true]),
            ("*", "*/*", "*", "Namespaced", [true, false]),
            ("", "pods", "DELETE", "*", [true, false]),
            ("", "pods", "UPDATE", "*", [false, false]),
            ("", "pods/exec", "*", "*", [false, false]),
            ("apps", "*", "*", "*", [false, false]),
        ] {
            let rule = json!({"apiGroups": [group], "resources": [resource], "operations": [operation], "scope": scope});
            let webhook = Webhook(from_value(json!({"rules": [rule]})).unwrap());
            assert_eq!([webhook.sees(&PODS), webhook.sees(&INCIDENTS)], expected, "{rule}");
        }
    }
}
