//! TLS handshakes, one at a time. Thousands at once would keep the tick and the leader's Lease waiting for seconds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio::task::yield_now;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_rustls::{LazyConfigAcceptor, TlsAcceptor};

/// Leaves the caller most of its deadline, so that no handshake is computed for a caller that is giving up.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct Handshake {
    pub acceptor: TlsAcceptor,
    pub lock: Arc<Mutex<()>>,
}

impl Handshake {
    /// The lock covers only our own cryptography, so a caller that stalls holds up nobody.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(self, socket: S) -> Result<TlsStream<S>> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let locked = timeout(LOCK_WAIT, self.lock.lock()).await.context("too many are connecting")?;
        // Other tasks that are ready run first, and other callers wait for the lock.
        yield_now().await;
        let answered = hello.into_stream(self.acceptor.config().clone());
        drop(locked);
        Ok(answered.await?)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use fencepost_proto::names::AGGREGATOR;
    use futures::FutureExt;
    use jiff::Timestamp;
    use rustls::{ClientConfig, ClientConnection, RootCertStore};
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

    use super::*;
    use crate::intake::tls::Authority;
    use crate::net::PROVIDER;

    /// A caller that has said hello and says no more, and our side of its handshake.
    async fn after_client_hello(
        lock: &Arc<Mutex<()>>,
    ) -> (DuplexStream, impl Future<Output = Result<()>> + use<>) {
        let config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty());
        let client =
            ClientConnection::new(config.with_no_client_auth().into(), AGGREGATOR.try_into().unwrap());
        let (mut hello, (mut caller, socket)) = (Vec::new(), duplex(1 << 16));
        client.unwrap().write_tls(&mut hello).unwrap();
        caller.write_all(&hello).await.unwrap();

        let acceptor = Authority::generate(Timestamp::now()).unwrap().issue_leaf(Timestamp::now()).unwrap();
        (caller, Handshake { acceptor, lock: lock.clone() }.accept(socket).map(|shaken| shaken.map(drop)))
    }

    #[tokio::test]
    async fn a_caller_that_cannot_get_the_lock_is_closed_unanswered() {
        let lock = Arc::default();
        let (mut caller, handshake) = after_client_hello(&lock).await;
        let _taken = lock.lock().await;
        assert_eq!(handshake.await.unwrap_err().to_string(), "too many are connecting");
        assert_eq!(caller.read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_caller_that_stalls_holds_no_lock() {
        let lock = Arc::default();
        let (mut caller, handshake) = after_client_hello(&lock).await;
        let mut handshake = pin!(handshake);
        tokio::select! {
            _ = &mut handshake => panic!("it ended without the caller"),
            answer = caller.read_u8() => drop(answer.unwrap()),
        }
        assert!(lock.try_lock().is_ok());
    }
}
