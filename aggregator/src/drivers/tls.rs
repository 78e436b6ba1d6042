//! Verifies the certificate of a device or a Patroni member.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Weak};

use fencepost_proto::names::sha256_hex;
use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme, WantsVerifier,
};

use super::Fault;
use super::secrets::Opened;
use crate::net::PROVIDER;

/// Empty in an image that has none.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| roots(&rustls_native_certs::load_native_certs().certs));

/// The certificates in a `caSecret`.
#[derive(Debug)]
pub struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    pub roots: RootCertStore,
}

/// [`bundle`] makes only one for each text.
impl PartialEq for Bundle {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Bundle {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    SystemRoots,
    Authorities(Arc<Bundle>),
    /// A SHA-256 fingerprint in lower-case hex.
    Pin(String),
    Anything,
}

#[derive(Debug)]
pub struct Verifier {
    pub trust: Trust,
    /// The name that the certificate must have, if that is not the URL's host.
    pub name: Option<ServerName<'static>>,
    /// Rewrites the error for a certificate that is rejected.
    pub explain: fn(Error, &Trust, &CertificateDer<'_>) -> Error,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chains_to = |roots: &RootCertStore| {
            let (leaf, algorithms) =
                (ParsedCertificate::try_from(leaf)?, PROVIDER.signature_verification_algorithms);
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms.all)?;
            // A vendor's or a company's CA signs many machines: only the name tells them apart.
            verify_server_name(&leaf, self.name.as_ref().unwrap_or(host))
        };
        let verdict = match &self.trust {
            Trust::Anything => Ok(()),
            Trust::Pin(pin) if *pin == sha256_hex(leaf) => Ok(()),
            Trust::Pin(_) => Err(CertificateError::ApplicationVerificationFailure.into()),
            // The very certificate that the administrator gave is as good as a pin, whatever it claims.
            Trust::Authorities(given) if given.certificates.contains(leaf) => Ok(()),
            Trust::Authorities(given) => chains_to(&given.roots),
            Trust::SystemRoots => chains_to(&SYSTEM_ROOTS),
        };
        verdict.map_err(|error| (self.explain)(error, &self.trust, leaf))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Checking would prove nothing, and would shut out old certificates that webpki cannot parse.
        if self.trust == Trust::Anything {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.trust == Trust::Anything {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

pub fn builder(provider: Arc<CryptoProvider>) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Fault> {
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    builder.map_err(|error| Fault::new("Internal", format!("cannot set up TLS: {error}")))
}

pub fn certificates(secret: &Opened, key: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(secret, key)?.as_bytes()).collect();
    read.ok().filter(|all| !all.is_empty()).ok_or_else(|| invalid_pem(secret, key, "certificates"))
}

/// rustls skips a section that does not begin its line. That happens to one that was pasted with an indent, or joined to
/// another: it then follows its own file's byte-order mark, or the end of a file that has no last newline.
pub fn pem(secret: &Opened, key: &str) -> Result<String, Fault> {
    let text = secret.get(key)?.replace('\u{feff}', "").replace("----------BEGIN", "-----\n-----BEGIN");
    Ok(Vec::from_iter(text.lines().map(str::trim)).join("\n"))
}

pub fn invalid_pem(secret: &Opened, key: &str, content: &str) -> Fault {
    let message = format!("key {key} of Secret {} must hold {content} in PEM form", secret.name);
    Fault::new("SecretInvalid", message)
}

/// Parses each version of a bundle once. One bundle may hold the certificate of every BMC, so work or memory for
/// each BMC would grow with the square of their number.
pub fn bundle(secret: &Opened) -> Result<Arc<Bundle>, Fault> {
    static BY_PEM: Mutex<BTreeMap<String, Weak<Bundle>>> = Mutex::new(BTreeMap::new());
    let (pem, mut by_pem) = (secret.get("ca.crt")?, BY_PEM.lock());
    by_pem.retain(|_, bundle| bundle.strong_count() > 0);
    if let Some(bundle) = by_pem.get(pem).and_then(Weak::upgrade) {
        return Ok(bundle);
    }
    let certificates = certificates(secret, "ca.crt")?;
    let bundle = Arc::new(Bundle { roots: roots(&certificates), certificates });
    by_pem.insert(pem.to_owned(), Arc::downgrade(&bundle));
    Ok(bundle)
}

fn roots(certificates: &[CertificateDer<'_>]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    roots
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn equal_bundles_are_kept_once() {
        let [first, other, again] = ["AQ==", "Ag==", "AQ=="].map(|base64| {
            let pem = format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----");
            let data = [("ca.crt".into(), ByteString(pem.into()))].into();
            let secret = Secret { data: Some(data), ..Secret::default() };
            bundle(&Opened::read("caSecret", "ca".into(), Some(&secret)).unwrap()).unwrap()
        });
        assert!(Arc::ptr_eq(&first, &again));
        assert_eq!(other.certificates, [vec![2].into()]);
    }
}
