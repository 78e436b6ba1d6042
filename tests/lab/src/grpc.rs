//! gRPC over a connection that the lab has opened.

use std::io;

use anyhow::Result;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::transport::{Channel, Endpoint};

/// A channel that has this one connection, and never another.
pub async fn channel_over(
    connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    endpoint: Endpoint,
) -> Result<Channel> {
    let mut connection = Some(TokioIo::new(connection));
    let once = tower::service_fn(move |_| {
        std::future::ready(connection.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    Ok(endpoint.connect_with_connector(once).await?)
}
