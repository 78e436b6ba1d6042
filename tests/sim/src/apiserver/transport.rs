//! A `kube::Client` with no socket behind it.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Frame;
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

use super::{Call, Refusal, text};

pub enum Body {
    Whole(Option<Bytes>),
    /// It ends when the sender is dropped.
    Stream(mpsc::UnboundedReceiver<Bytes>),
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take()),
            Self::Stream(chunks) => chunks.poll_recv(cx),
        };
        chunk.map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}

/// `send` gets each call, and the way to answer it. Dropping that is a broken connection.
pub fn client<F>(send: F) -> kube::Client
where
    F: Fn(Call, oneshot::Sender<Result<Body, Refusal>>) + Clone + Send + 'static,
{
    let service = move |request: Request<kube::client::Body>| {
        let send = send.clone();
        async move {
            let (parts, body) = request.into_parts();
            let request = Request::from_parts(parts, body.collect_bytes().await?);
            let call = Call::parse(&request).unwrap_or_else(|| panic!("the server cannot do {request:?}"));
            let (answer, answered) = oneshot::channel();
            send(call, answer);
            let (code, body) = match answered.await.map_err(|_| "the connection broke")? {
                Ok(body) => (200, body),
                Err(refusal) => (refusal.code, Body::Whole(Some(text(&refusal.status())))),
            };
            let mut response = Response::new(body);
            *response.status_mut() = StatusCode::from_u16(code)?;
            Ok::<_, BoxError>(response)
        }
    };
    kube::Client::new(tower::service_fn(service), "default")
}
