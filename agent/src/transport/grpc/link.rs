//! The stream to one replica.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fencepost_proto::abridged::{self, LastWhole};
use fencepost_proto::admission::PASS_HEADER;
use fencepost_proto::names::MAX_ASSIGNMENT_BYTES;
use fencepost_proto::v1::intake_client::IntakeClient;
use fencepost_proto::v1::{Directive, Report};
use futures::{Stream, StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Response, Status, Streaming};

use super::connector::{Busy, Connector};
use crate::transport::retry::{Failures, ResyncSignal, jittered};
use crate::transport::{ReportRate, Schedule};
use crate::{Agent, lock};

const REPORT_RATE: ReportRate =
    ReportRate { first_interval: Duration::from_secs(1), gap: Duration::from_millis(50) };
/// The replica may have to ask the API server about the token.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(10);
/// A stream that lasts this long has worked, however it ends.
const SETTLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Link {
    pub agent: Arc<Agent>,
    /// The PEM of the aggregator's CA, once it is known.
    pub ca: watch::Receiver<Option<String>>,
    pub connector: Arc<Connector>,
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
            if let Some(Busy(retry_after)) = error.downcast_ref() {
                self.closing.run_until_cancelled(sleep(jittered(*retry_after))).await;
                continue;
            }
            if failures.count() > 1 {
                self.resync.raise();
            }
            if is_untrusted(&error) {
                self.reload_ca.raise();
            }
            if is_rejection(&error) {
                // It may be for an earlier Node of this name, while the token has been renewed.
                lock(&self.connector.pass).take();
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
        let may_abridge = Arc::new(AtomicBool::new(false));
        let reports = self.reports(may_abridge.clone()).take_until(over.clone().cancelled_owned());
        let (metadata, mut directives, _) = Box::pin(self.connect(address, reports)).await?.into_parts();
        may_abridge.store(metadata.contains_key(abridged::HEADER), Ordering::Relaxed);
        if let Some(pass) = metadata.get_bin(PASS_HEADER) {
            *lock(&self.connector.pass) = Some(pass.clone());
        }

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
    fn reports(&self, may_abridge: Arc<AtomicBool>) -> impl Stream<Item = Report> + use<> {
        let schedule = Schedule::new(self.agent.clone(), REPORT_RATE, self.closing.clone());
        let whole = stream::unfold(schedule, |mut schedule| async {
            schedule.due().await.then(|| (schedule.agent.report(), schedule))
        });
        let mut last_whole = LastWhole::default();
        whole.map(move |it| if may_abridge.load(Ordering::Relaxed) { last_whole.abridge(it) } else { it })
    }

    async fn connect(
        &mut self,
        address: SocketAddr,
        reports: impl Stream<Item = Report> + Send + 'static,
    ) -> Result<Response<Streaming<Directive>>> {
        let ca = self.ca.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        let channel = self.connector.connect(address, &ca).await?;

        let mut request = Request::new(reports);
        request.metadata_mut().insert("authorization", self.bearer()?);
        if let Some(mut pass) = lock(&self.connector.pass).clone() {
            pass.set_sensitive(true);
            request.metadata_mut().insert_bin(PASS_HEADER, pass);
        }
        // A Directive wraps its Assignment in a few bytes.
        let mut client = IntakeClient::new(channel).max_decoding_message_size(MAX_ASSIGNMENT_BYTES + 16);
        let admitted = timeout(ADMISSION_DEADLINE, client.connect(request)).await;
        Ok(admitted.context("waiting to be admitted")??)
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
