//! One Redfish service with a system for each node. It takes any login.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::Fleet;

pub async fn serve(fleet: Arc<Fleet>) -> Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, fleet.arguments.bmc_port)).await?;
    let own = rcgen::generate_simple_self_signed(["bmc".to_owned()])?;
    let provider = CryptoProvider::get_default().context("the probes' client installs a provider")?;
    let tls = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let tls = tls.with_no_client_auth();
    let tls =
        TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![own.cert.into()], own.signing_key.into())?));
    let routes = Router::new().route("/redfish/v1/Systems/{node}", get(system));
    let service = TowerToHyperService::new(routes.route("/reset/{node}", post(reset)).with_state(fleet));
    loop {
        let (socket, tls, service) = (listener.accept().await?.0, tls.clone(), service.clone());
        tokio::spawn(async move {
            socket.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(socket).await?);
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
        });
    }
}

async fn system(
    State(fleet): State<Arc<Fleet>>,
    Path(node): Path<String>,
) -> Result<Json<Value>, StatusCode> {
    let machines = fleet.machines();
    let machine = machines.get(&node).ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json(json!({
        "UUID": machine.system_uuid,
        "PowerState": if machine.is_on { "On" } else { "Off" },
        "Actions": {"#ComputerSystem.Reset": {"target": format!("/reset/{node}")}},
    })))
}

/// A machine that is switched on again never comes back.
async fn reset(
    State(fleet): State<Arc<Fleet>>,
    Path(node): Path<String>,
    Json(body): Json<Value>,
) -> StatusCode {
    let mut machines = fleet.machines();
    let Some(machine) = machines.get_mut(&node) else { return StatusCode::NOT_FOUND };
    machine.is_on = body["ResetType"] == "On";
    if !machine.is_on {
        machine.lost.cancel();
        println!("{node}");
    }
    StatusCode::NO_CONTENT
}
