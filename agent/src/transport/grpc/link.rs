//! The stream to one replica.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fencepost_proto::names::{AGGREGATOR, MAX_ASSIGNMENT_BYTES};
use fencepost_proto::v1::intake_client::IntakeClient;
use fencepost_proto::v1::{Directive, Report};
use futures::{Stream, StreamExt, stream};
use hyper_util::client::legacy::connect::HttpConnector;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status, Streaming};

use crate::Agent;
use crate::transport::retry::{Failures, ResyncSignal};
use crate::transport::{ReportRate, Schedule};

const REPORT_RATE: ReportRate =
    ReportRate { first_interval: Duration::from_secs(1), gap: Duration::from_millis(50) };
const CONNECT_DEADLINE: Duration = Duration::from_millis(1500);
/// A replica that has just started has thousands to get through, and giving up would only add to them.
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
/// The replica may have to ask the API server about the token.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(10);
/// A report that is not acknowledged for this long shows that the path is dead, at no cost to the replica.
const ACKNOWLEDGEMENT_DEADLINE: Duration = Duration::from_millis(3500);
/// For a replica that has hung while its kernel answers.
const PING_AFTER: Duration = Duration::from_secs(10);
const PING_DEADLINE: Duration = Duration::from_secs(2);
/// A stream that lasts this long has worked, however it ends.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    pub agent: Arc<Agent>,
    /// The PEM of the aggregator's CA, once it is known.
    pub ca: watch::Receiver<Option<String>>,
    pub token_file: PathBuf,
    /// Raised while connections fail.
    pub resync: ResyncSignal,
    /// Raised when a replica's certificate is rejected. Unlike `resync`, a dead replica does not make it back off.
    pub reload_ca: ResyncSignal,
    pub closing: CancellationToken,
}

impl Link {
    /// Keeps a stream open to the replica that has these addresses, until the last report is sent.
    pub async fn run(mut self, mut addresses: Vec<SocketAddr>) {
        let mut failures = Failures::of(format!("report to the aggregator at {addresses:?}"));
        while let Some(&address) = addresses.first() {
            let ended = self.run_stream(address, &mut failures).await;
            if self.closing.is_cancelled() {
                return;
            }
            let Err(error) = ended else { continue };
            failures.add(&error);
            if failures.count() > 1 {
                self.resync.raise();
            }
            if is_untrusted(&error) {
                self.reload_ca.raise();
            }
            addresses.rotate_left(1);
            let most = Duration::from_secs(if is_rejection(&error) { 5 } else { 1 });
            self.closing.run_until_cancelled(failures.back_off(most)).await;
        }
    }

    async fn run_stream(&mut self, address: SocketAddr, failures: &mut Failures) -> Result<()> {
        // The connection's own task sends the reports, and would go on after this one has ended.
        let over = CancellationToken::new();
        let _end_reports = over.drop_guard_ref();
        let reports = self.reports().take_until(over.clone().cancelled_owned());
        let mut directives = self.connect(address, reports).await?;

        let follow_directives = async {
            while let Some(directive) = directives.message().await? {
                self.agent.apply_directive(directive);
            }
            anyhow::Ok(())
        };
        tokio::pin!(follow_directives);
        tokio::select! {
            ended = &mut follow_directives => return ended.and(Err(anyhow!("it ended the stream at once"))),
            () = sleep(SETTLED_AFTER) => failures.clear(),
        }
        if let Err(error) = follow_directives.await {
            tracing::debug!("the stream to {address} ended: {error:#}");
        }
        Ok(())
    }

    /// Each is made when the connection asks for it, so none waits in a queue of ours.
    fn reports(&self) -> impl Stream<Item = Report> + use<> {
        let schedule = Schedule::new(self.agent.clone(), REPORT_RATE, self.closing.clone());
        stream::unfold(schedule, |mut schedule| async {
            schedule.due().await.then(|| (schedule.agent.report(), schedule))
        })
    }

    async fn connect(
        &mut self,
        address: SocketAddr,
        reports: impl Stream<Item = Report> + Send + 'static,
    ) -> Result<Streaming<Directive>> {
        let ca = self.ca.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name(AGGREGATOR);
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(tls)?
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_DEADLINE)
            .keep_alive_while_idle(true);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
        tcp.set_tcp_user_timeout(Some(ACKNOWLEDGEMENT_DEADLINE));
        let channel = timeout(HANDSHAKE_DEADLINE, endpoint.connect_with_connector(tcp))
            .await
            .context("connecting")??;

        let mut request = Request::new(reports);
        request.metadata_mut().insert("authorization", self.bearer()?);
        // A Directive wraps its Assignment in a few bytes.
        let mut client = IntakeClient::new(channel).max_decoding_message_size(MAX_ASSIGNMENT_BYTES + 16);
        let admitted = timeout(ADMISSION_DEADLINE, client.connect(request)).await;
        Ok(admitted.context("waiting to be admitted")??.into_inner())
    }

    /// The kubelet replaces the token before it expires.
    fn bearer(&self) -> Result<AsciiMetadataValue> {
        let token = std::fs::read_to_string(&self.token_file)
            .with_context(|| format!("reading {}", self.token_file.display()))?;
        let mut bearer: AsciiMetadataValue = format!("Bearer {}", token.trim()).parse()?;
        bearer.set_sensitive(true);
        Ok(bearer)
    }
}

fn is_rejection(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().map(Status::code);
    matches!(code, Some(Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument))
}

fn is_untrusted(error: &anyhow::Error) -> bool {
    let mut wrapped = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref());
    wrapped.any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}
