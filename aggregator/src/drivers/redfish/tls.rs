//! Which certificate a BMC must show before it is sent the password.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use fencepost_proto::crd::RedfishSpec;
use fencepost_proto::names::sha256_hex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

use crate::drivers::secrets::{Opened, Secrets};
use crate::drivers::{Fault, http, lock};
use crate::net::PROVIDER;

/// Empty in an image that has none.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| roots(&rustls_native_certs::load_native_certs().certs));

/// The certificates in a `caSecret`.
#[derive(Debug)]
pub struct Bundle {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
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

impl Trust {
    pub fn resolve(spec: &RedfishSpec, secrets: &Secrets) -> Result<Self, Fault> {
        match (&spec.ca_secret, &spec.cert_sha256, spec.insecure_skip_verify.unwrap_or(false)) {
            (None, None, false) => Ok(Self::SystemRoots),
            (None, None, true) => Ok(Self::Anything),
            (None, Some(pin), false) => {
                let pin = pin.replace(':', "").to_ascii_lowercase();
                if pin.len() != 64 || !pin.chars().all(|c| c.is_ascii_hexdigit()) {
                    return Err(Fault::bad_parameter("redfish.certSHA256 must be 64 hex digits"));
                }
                Ok(Self::Pin(pin))
            }
            (Some(name), None, false) => {
                bundle(&secrets.open("redfish.caSecret", name)?).map(Self::Authorities)
            }
            _ => Err(Fault::bad_parameter("set only one of caSecret, certSHA256 and insecureSkipVerify")),
        }
    }

    pub fn client_config(&self) -> Result<ClientConfig, Fault> {
        // A post-quantum key makes the first message span two packets, on which some old TLS stacks hang.
        let mut provider = PROVIDER.as_ref().clone();
        provider.kx_groups.retain(|group| !group.name().post_quantum_secure());
        let mut config = http::tls_builder(provider.into())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.clone()))
            .with_no_client_auth();
        // A session cache for each of thousands of BMCs would cost more than it saves.
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chains_to = |roots: &RootCertStore| {
            let (leaf, algorithms) =
                (ParsedCertificate::try_from(leaf)?, PROVIDER.signature_verification_algorithms);
            verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms.all)?;
            // A vendor's or a company's CA signs many machines: only the name tells them apart.
            verify_server_name(&leaf, name)
        };
        let seen = sha256_hex(leaf);
        let verdict = match self {
            Self::Anything => Ok(()),
            Self::Pin(pin) if *pin == seen => Ok(()),
            Self::Pin(_) => Err("is not the one that certSHA256 names"),
            // The very certificate that the administrator gave is as good as a pin, whatever it claims.
            Self::Authorities(given) if given.certificates.contains(leaf) => Ok(()),
            Self::Authorities(given) => {
                chains_to(&given.roots).map_err(|error| defect(&error, "is not signed by the CA in caSecret"))
            }
            Self::SystemRoots => chains_to(&SYSTEM_ROOTS)
                .map_err(|error| defect(&error, "is not signed by a known CA, and there is no caSecret")),
        };
        verdict.map(|()| ServerCertVerified::assertion()).map_err(|defect| {
            let message = format!(
                "the BMC's certificate {defect}; if you know it to be the BMC's own, trust it with certSHA256: {seen}"
            );
            CertificateError::Other(OtherError(Arc::new(Fault::new("CertificateRejected", message)))).into()
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            // Checking would prove nothing, and would shut out old certificates that webpki cannot parse.
            Self::Anything => Ok(HandshakeSignatureValid::assertion()),
            _ => {
                verify_tls12_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
            }
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Anything => Ok(HandshakeSignatureValid::assertion()),
            _ => {
                verify_tls13_signature(message, leaf, signature, &PROVIDER.signature_verification_algorithms)
            }
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// Explains a failed handshake with `bmc`.
pub fn fault(bmc: &str, error: &Error) -> Fault {
    let Error::InvalidCertificate(problem) = error else {
        let needs = "it must speak TLS 1.2 or later on this port, with ECDHE and AES-GCM or ChaCha20";
        return Fault::new("TLSFailed", format!("no TLS with {bmc} ({error}); {needs}"));
    };
    if let CertificateError::Other(other) = problem
        && let Some(fault) = other.0.downcast_ref::<Fault>()
    {
        return fault.clone();
    }
    let needs = "it needs an X.509 v3 certificate with an elliptic-curve key or 2048 bits of RSA";
    Fault::new(
        "CertificateRejected",
        format!("{bmc} did not prove that it holds its key ({problem}); {needs}"),
    )
}

fn defect(error: &Error, otherwise: &'static str) -> &'static str {
    use CertificateError::*;
    match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "is for another name than the host in redfish.address"
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "has expired",
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => "is not valid yet",
        _ => otherwise,
    }
}

/// Parses each version of a bundle once. One bundle may hold the certificate of every BMC, so work or memory for
/// each BMC would grow with the square of their number.
fn bundle(secret: &Opened) -> Result<Arc<Bundle>, Fault> {
    static BY_PEM: Mutex<BTreeMap<String, Weak<Bundle>>> = Mutex::new(BTreeMap::new());
    let (pem, mut by_pem) = (secret.get("ca.crt")?, lock(&BY_PEM));
    by_pem.retain(|_, bundle| bundle.strong_count() > 0);
    if let Some(bundle) = by_pem.get(pem).and_then(Weak::upgrade) {
        return Ok(bundle);
    }
    let certificates = http::certificates(secret, "ca.crt")?;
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
    use super::*;

    #[test]
    fn equal_bundles_are_kept_once() {
        let [first, other, again] = ["AQ==", "Ag==", "AQ=="].map(|base64| {
            let pem = format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----");
            bundle(&Opened { name: "ca".into(), values: [("ca.crt".into(), pem)].into() }).unwrap()
        });
        assert!(Arc::ptr_eq(&first, &again));
        assert_eq!(other.certificates, [vec![2].into()]);
    }
}
