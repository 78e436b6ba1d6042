//! A listener for unauthenticated HTTP/1 and HTTP/2, with limits on memory and connections.

use std::convert::Infallible;

use axum::Router;
use fencepost_core::connection_limit::ConnectionLimit;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 64;
const MAX_CALLS_PER_CONNECTION: u32 = 16;
const MAX_HEAD_BYTES: u32 = 16 * 1024;
const WINDOW_BYTES: u32 = 64 * 1024;

pub async fn serve(listener: TcpListener, routes: Router) -> Infallible {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES as usize);
    (http.http2().max_concurrent_streams(MAX_CALLS_PER_CONNECTION))
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);

    let mut connections = ConnectionLimit::<AbortOnDropHandle<_>>::of_at_most(MAX_CONNECTIONS);
    loop {
        let (socket, from) = crate::net::accept(&listener).await;
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(socket), service).into_owned();
        connections.retain(|connection| !connection.is_finished());
        connections.join(from.ip(), AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use tokio::time::timeout;

    use super::*;

    async fn answer(socket: &mut TcpStream, padding: usize) -> String {
        let request = format!("GET / HTTP/1.1\r\nconnection: close\r\npad: {}\r\n\r\n", "x".repeat(padding));
        let mut answer = Vec::new();
        // A server that refuses or has closed resets the connection.
        let _ = socket.write_all(request.as_bytes()).await;
        let _ = timeout(Duration::from_secs(60), socket.read_to_end(&mut answer)).await.unwrap();
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn the_oldest_connection_is_evicted_and_long_headers_are_refused() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Router::new().route("/", get(async || ()))));
        let mut sockets = Vec::new();
        for _ in 0..=MAX_CONNECTIONS {
            sockets.push(TcpStream::connect(address).await.unwrap());
        }
        assert!(answer(&mut sockets[MAX_CONNECTIONS], 1).await.contains("200 OK"));
        assert_eq!(answer(&mut sockets[0], 1).await, "");
        assert!(answer(&mut sockets[1], 1).await.contains("200 OK"));
        assert!(!answer(&mut sockets[2], 4 * MAX_HEAD_BYTES as usize).await.contains("200 OK"));
    }
}
