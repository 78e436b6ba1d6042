//! `fencepost ui`

mod browser;
mod token;
mod tunnel;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use clap::Args;
use fencepost_proto::web::{UI_PORT, error_page, guard};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::ctrl_c;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::token::Token;
use self::tunnel::Tunnel;
use crate::arguments;
use crate::cluster::Cluster;
use crate::output::{Format, note, warn};

/// Any more wait until one closes, as each does after 30 s with no request.
const MAX_CONNECTIONS: usize = 64;

#[derive(Args)]
pub struct Ui {
    /// Begin at this incident, given by its name or by a link to its page
    #[arg(value_parser = incident_name)]
    incident: Option<String>,
    /// The port to listen on, at 127.0.0.1; 0 is any that is free [default: 9745, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
}

impl Ui {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let listener = listen(self.port).await?;
        let tunnel = Arc::new(Tunnel::open(cluster).await?);

        let address = listener.local_addr()?;
        let token = Token::new(address.port())?;
        let page = self.incident.map(|name| format!("incidents/{name}")).unwrap_or_default();
        let url = format!("http://{address}/{page}?{}", token.query());
        format.print_item(&json!({"url": url}), || url.clone())?;
        note("The page is served until you press Ctrl-C. Whoever has this address can read it.");
        let _start_page = if self.no_open { None } else { browser::open(&url) };

        let routes = Router::new()
            .fallback(relay)
            .layer(middleware::from_fn_with_state(Arc::new(token), token::require))
            .layer(middleware::from_fn(guard))
            .with_state(tunnel.clone());
        tokio::select! {
            never = serve(listener, routes) => match never {},
            never = tunnel.follow_leader(cluster) => match never {},
            // Caught, so that the start page is deleted.
            interrupted = ctrl_c() => Ok(interrupted?),
        }
    }
}

fn incident_name(text: &str) -> Result<String, &'static str> {
    let in_link = text.split_once("/incidents/").and_then(|(_, rest)| rest.split(['?', '#']).next());
    arguments::name(in_link.unwrap_or(text))
        .map_err(|_| "that is neither an incident's name nor a link to its page")
}

async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    if port.is_none() {
        match bind(UI_PORT).await {
            Ok(listener) => return Ok(listener),
            // A browser would hand this run's cookie to whatever holds that port.
            Err(error) => warn(&format!(
                "cannot listen on port {UI_PORT} ({error}), so this page gets another. Unless that is your own \
                 `fencepost ui`, do not click links to port {UI_PORT}: run `fencepost ui LINK`"
            )),
        }
    }
    let port = port.unwrap_or_default();
    bind(port).await.with_context(|| format!("cannot listen on port {port}, so name another with --port"))
}

async fn serve(listener: TcpListener, routes: Router) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new());
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((socket, _)) => {
                let service = TowerToHyperService::new(routes.clone());
                connections.spawn(http.serve_connection(TokioIo::new(socket), service));
            }
            Err(error) => {
                note(format!("Cannot accept a connection: {error}"));
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// An open page shows the reason in its banner. A browser that shows only the reason tries again by itself.
async fn relay(State(tunnel): State<Arc<Tunnel>>, uri: Uri) -> Response {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    tunnel.get(path).await.unwrap_or_else(|why| {
        ([(header::REFRESH, "2")], error_page(StatusCode::BAD_GATEWAY, &format!("{why:#}"))).into_response()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gives_only_the_name_of_its_incident() {
        for text in [
            "n2-1",
            "http://127.0.0.1:9745/incidents/n2-1",
            "http://other:1/incidents/n2-1?token=old#timeline",
        ] {
            assert_eq!(incident_name(text).as_deref(), Ok("n2-1"));
        }
        for text in ["http://127.0.0.1:9745/nodes/n2", "/incidents/../x", "/incidents/a\"><script>"] {
            assert!(incident_name(text).is_err(), "{text}");
        }
    }
}
