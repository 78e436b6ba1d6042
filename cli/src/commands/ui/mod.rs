//! `fencepost ui`

mod link;

use std::convert::Infallible;
use std::env;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use clap::Args;
use fencepost_proto::web::guard;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::link::Link;
use crate::cluster::Cluster;
use crate::output::{Format, note};

/// Any more wait until one closes, as each does after 30 s with no request.
const MAX_CONNECTIONS: usize = 64;

#[derive(Args)]
pub struct Ui {
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// Print the address, and open no browser
    #[arg(long)]
    no_open: bool,
}

impl Ui {
    pub async fn run(self, cluster: &Cluster, format: Format) -> Result<()> {
        let port = self.port.unwrap_or_default();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {port}, so name another with --port"))?;
        let link = Arc::new(Link::open(cluster).await?);

        let url = format!("http://{}/", listener.local_addr()?);
        format.print_item(&json!({"url": url}), || url.clone())?;
        note("The page is served until you press Ctrl-C.");
        if !self.no_open {
            tokio::spawn(open_browser(url));
        }
        let routes = Router::new().fallback(relay).layer(middleware::from_fn(guard)).with_state(link.clone());
        let (never, _) = tokio::join!(serve(listener, routes), link.follow_leader(cluster));
        match never {}
    }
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
                note(&format!("Cannot accept a connection: {error}"));
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// An open page shows the reason in its banner. A browser that shows only the reason tries again by itself.
async fn relay(State(link): State<Arc<Link>>, uri: Uri) -> Response {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    link.get(path).await.unwrap_or_else(|why| {
        (StatusCode::BAD_GATEWAY, [(header::REFRESH, "2")], format!("{why:#}")).into_response()
    })
}

async fn open_browser(url: String) {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let program = variable("BROWSER").or_else(|| match env::consts::OS {
        "macos" => Some("open".to_owned()),
        _ => variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned()),
    });
    let Some(program) = program else { return };
    let mut browser = Command::new(&program);
    browser.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C is for this command, and must not close the person's browser.
    #[cfg(unix)]
    browser.process_group(0);
    if !browser.status().await.is_ok_and(|status| status.success()) {
        note(&format!("`{program}` did not open the page. Open the address yourself."));
    }
}
