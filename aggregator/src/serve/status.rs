//! The gRPC status service. It listens on loopback only, so the right to port-forward is what guards it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use fencepost_proto::v1;
use fencepost_proto::v1::change::Kind;
use fencepost_proto::v1::status_server::{self, StatusServer};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_stream::wrappers::BroadcastStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::advice::{self, Scope};
use super::{examine, listener, map_nodes, view, web};
use crate::index::Notice;
use crate::replica::Replica;

const MAX_REQUEST_BYTES: usize = 4 * 1024;
const HISTORY_DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(replica: Arc<Replica>) -> anyhow::Result<()> {
    let port = replica.config.status_port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<StatusServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::STATUS_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes =
        Routes::new(StatusServer::new(Service(replica.clone())).max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(health.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_REQUEST_BYTES));
    match listener::serve(listener, web::with_grpc(routes.prepare().into_axum_router(), replica)).await {}
}

struct Service(Arc<Replica>);

#[tonic::async_trait]
impl status_server::Status for Service {
    async fn get_overview(
        &self,
        _: Request<v1::GetOverviewRequest>,
    ) -> Result<Response<v1::Overview>, Status> {
        Ok(Response::new(view::overview(&self.0.config, &self.0.index(), self.0.clock.now())))
    }

    async fn list_nodes(
        &self,
        request: Request<v1::ListNodesRequest>,
    ) -> Result<Response<v1::NodeList>, Status> {
        let nodes = match request.get_ref().name.as_str() {
            "" => map_nodes(|| self.0.index(), view::nodes).await,
            name => {
                let index = self.0.index();
                view::nodes(&index, &[index.node(name).ok_or_else(|| no_such_node(name))?])
            }
        };
        Ok(Response::new(v1::NodeList { nodes }))
    }

    async fn examine_nodes(
        &self,
        request: Request<v1::ListNodesRequest>,
    ) -> Result<Response<v1::ExaminationList>, Status> {
        Ok(Response::new(match request.get_ref().name.as_str() {
            "" => examine::all(&self.0).await,
            name => examine::one(&self.0, name).await.ok_or_else(|| no_such_node(name))?,
        }))
    }

    async fn list_incidents(
        &self,
        request: Request<v1::ListIncidentsRequest>,
    ) -> Result<Response<v1::IncidentList>, Status> {
        let mut incidents: Vec<_> = self.0.index().incidents.values().cloned().collect();
        incidents.retain(|incident| incident.is_open() || !request.get_ref().open_only);
        incidents.sort_by_key(|incident| {
            incident.record().and_then(|record| record.opened_at).unwrap_or(jiff::Timestamp::MAX)
        });
        Ok(Response::new(v1::IncidentList {
            incidents: incidents.iter().map(|it| view::incident(it)).collect(),
        }))
    }

    async fn get_advice(
        &self,
        request: Request<v1::GetAdviceRequest>,
    ) -> Result<Response<v1::Advice>, Status> {
        let (replica, v1::GetAdviceRequest { node, policy }) = (&self.0, request.get_ref());
        // If it takes longer, the last copy will do.
        let _ = timeout(HISTORY_DEADLINE, replica.read_history()).await;
        let (history, index) = (replica.history(), replica.index());
        let scope = match (node.as_str(), policy.as_str()) {
            ("", "") => Scope::All,
            ("", policy) if index.policies.contains_key(policy) => Scope::Policy(policy),
            ("", policy) => return Err(Status::not_found(format!("there is no policy {policy:?}"))),
            // A node that is gone still has its silences.
            (node, "")
                if index.node(node).is_some() || history.silences.iter().any(|it| it.node == *node) =>
            {
                Scope::Node(node)
            }
            (node, "") => return Err(no_such_node(node)),
            _ => return Err(Status::invalid_argument("name a node or a policy, but not both")),
        };
        let scoped = scope.apply(history, &index);
        drop(index);
        Ok(Response::new(advice::describe(replica, &scoped)))
    }

    type WatchStream = BoxStream<'static, Result<v1::Change, Status>>;

    async fn watch(&self, _: Request<v1::WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        // The subscription comes first, so that no change falls between it and the present state.
        let (notices, leader, incidents) = {
            let index = self.0.index();
            (index.notices.subscribe(), index.leader.clone(), Vec::from_iter(index.open_incidents().cloned()))
        };
        let mut present = vec![Kind::Leader(leader)];
        present.extend(map_nodes(|| self.0.index(), view::nodes).await.into_iter().map(Kind::Node));
        present.extend(incidents.iter().map(|incident| Kind::Incident(view::incident(incident))));

        let replica = self.0.clone();
        let changes = BroadcastStream::new(notices).filter_map(move |notice| {
            let behind = |_| Status::resource_exhausted("the reader fell behind; watch again");
            std::future::ready(notice.map(|notice| describe(&replica, notice)).map_err(behind).transpose())
        });
        let kinds = stream::iter(present).map(Ok).chain(changes);
        Ok(Response::new(kinds.map(|kind| kind.map(|kind| v1::Change { kind: Some(kind) })).boxed()))
    }
}

fn no_such_node(name: &str) -> Status {
    Status::not_found(format!("there is no node {name:?}"))
}

fn describe(replica: &Replica, notice: Notice) -> Option<Kind> {
    Some(match notice {
        Notice::Node(uid) => {
            let index = replica.index();
            Kind::Node(view::nodes(&index, &[index.cluster.node(&uid)?]).pop()?)
        }
        Notice::NodeRemoved(name) => Kind::NodeRemoved(name),
        Notice::Incident(incident) => Kind::Incident(view::incident(&incident)),
        Notice::Leader(pod) => Kind::Leader(pod),
    })
}
