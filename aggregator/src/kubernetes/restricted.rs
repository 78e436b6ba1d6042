//! The client that everything but the writer gets. It cannot change a pod or a Node, except in a dry run.

use hyper::{Method, Request};
use kube::Client;
use kube::client::Body;
use tower::BoxError;

pub const DRY_RUN: &str = "dryRun=All";

pub fn restrict(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |mut request: Request<Body>| {
        let client = client.clone();
        async move {
            if request.method() != Method::GET && is_pod_or_node(request.uri().path()) {
                let query = request.uri().query().unwrap_or_default();
                match (request.method(), query.split('&').any(|pair| pair == DRY_RUN)) {
                    (&Method::PATCH, true) => {}
                    // The API server ignores the query of a deletion that has a body.
                    (&Method::DELETE, true) => *request.body_mut() = Body::empty(),
                    _ => return Err(BoxError::from("only the writer may change a pod or a Node")),
                }
            }
            Ok(client.send(request).await?)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

fn is_pod_or_node(path: &str) -> bool {
    let Some(path) = path.strip_prefix("/api/v1/") else { return false };
    let in_namespace = path.strip_prefix("namespaces/").and_then(|rest| Some(rest.split_once('/')?.1));
    matches!(in_namespace.unwrap_or(path).split('/').next(), Some("pods" | "nodes"))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hyper::Response;

    use super::*;

    #[tokio::test]
    async fn only_writes_to_pods_and_nodes_are_refused() {
        let server = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let client = restrict(Client::new(server, "default"));
        for (method, path, is_sent) in [
            ("GET", "/api/v1/nodes/n1", true),
            ("PATCH", "/api/v1/nodes/n1/status", false),
            ("DELETE", "/api/v1/namespaces/shop/pods/db-0", false),
            ("DELETE", "/api/v1/namespaces/shop/pods?labelSelector=a", false),
            ("POST", "/api/v1/namespaces/shop/pods/db-0/eviction", false),
            ("DELETE", "/api/v1/namespaces/shop/pods/db-0?dryRun=All", true),
            ("PATCH", "/api/v1/nodes/n1?&dryRun=All", true),
            ("PATCH", "/api/v1/nodes/n1?fieldManager=dryRun=All", false),
            ("PATCH", "/api/v1/namespaces/pods", true),
            ("PUT", "/api/v1/namespaces/nodes/configmaps/pods", true),
        ] {
            let request = Request::builder().method(method).uri(path).body(Body::empty()).unwrap();
            assert_eq!(client.send(request).await.is_ok(), is_sent, "{method} {path}");
        }
    }
}
