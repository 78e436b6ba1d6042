//! Which certificate a Patroni member must show, and which one it is shown.

use std::sync::Arc;

use fencepost_proto::crd::PatroniTlsSpec;
use kube::Client;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::{MemberPod, secrets};
use crate::drivers::Fault;
use crate::drivers::http::{certificates, invalid_pem, tls_builder};
use crate::drivers::secrets::Opened;
use crate::net::PROVIDER;

/// For plain HTTP, where reqwest still needs a TLS configuration.
pub fn trust_nobody() -> Result<ClientConfig, Fault> {
    Ok(tls_builder(PROVIDER.clone())?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

pub async fn config(
    client: &Client,
    spec: &PatroniTlsSpec,
    member: &MemberPod<'_>,
) -> Result<ClientConfig, Fault> {
    let ca = secrets::open(client, member.namespace, "patroni.tls.caSecret", &spec.ca_secret).await?;
    let verifier = Verifier::new(&ca, server_name(spec, member)?)?;
    let builder =
        tls_builder(PROVIDER.clone())?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(name) = &spec.client_secret else { return Ok(builder.with_no_client_auth()) };

    let identity = secrets::open(client, member.namespace, "patroni.tls.clientSecret", name).await?;
    let no_key = || invalid_pem(&identity, "tls.key", "the certificate's private key");
    let key = PrivateKeyDer::from_pem_slice(identity.get("tls.key")?.as_bytes()).map_err(|_| no_key())?;
    builder.with_client_auth_cert(certificates(&identity, "tls.crt")?, key).map_err(|_| no_key())
}

fn server_name(spec: &PatroniTlsSpec, member: &MemberPod<'_>) -> Result<ServerName<'static>, Fault> {
    let Some(template) = &spec.server_name else { return Ok(member.address.ip().into()) };
    let name = (template.replace("${pod}", member.pod).replace("${namespace}", member.namespace))
        .replace("${cluster}", member.cluster.unwrap_or("${cluster}"));
    ServerName::try_from(name.clone()).map_err(|_| {
        Fault::bad_parameter(format!("patroni.tls.serverName gives {name}, which is no DNS name"))
    })
}

/// Checks for a name that is not in the URL. The URL holds the pod's address, so no name can send a request elsewhere.
#[derive(Debug)]
struct Verifier {
    given: Vec<CertificateDer<'static>>,
    by_authority: Arc<WebPkiServerVerifier>,
    name: ServerName<'static>,
}

impl Verifier {
    fn new(ca: &Opened, name: ServerName<'static>) -> Result<Self, Fault> {
        let (given, mut roots) = (certificates(ca, "ca.crt")?, RootCertStore::empty());
        roots.add_parsable_certificates(given.iter().cloned());
        let by_authority = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone())
            .build()
            .map_err(|_| invalid_pem(ca, "ca.crt", "certificates"))?;
        Ok(Self { given, by_authority, name })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The very certificate that the administrator gave is trusted, as a self-signed one must be.
        if self.given.contains(leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        self.by_authority.verify_server_cert(leaf, intermediates, &self.name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_authority.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_authority.supported_verify_schemes()
    }
}
