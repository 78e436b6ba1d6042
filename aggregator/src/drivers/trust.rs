//! Which certificate a device must show before it is sent the password.

use std::sync::Arc;

use fencepost_proto::crd::TlsSpec;
use fencepost_proto::names::sha256_hex;
use reqwest::Url;
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, ClientConfig, Error, OtherError};

use super::tls::{self, Trust, Verifier, bundle};
use super::{Fault, Secrets};
use crate::net::PROVIDER;

pub fn of(driver: &str, spec: &TlsSpec, secrets: &Secrets) -> Result<Trust, Fault> {
    match (&spec.ca_secret, &spec.cert_sha256, spec.insecure_skip_verify.unwrap_or(false)) {
        (None, None, false) => Ok(Trust::SystemRoots),
        (None, None, true) => Ok(Trust::Anything),
        (None, Some(pin), false) => {
            // openssl prints `sha256 Fingerprint=AB:CD:...`.
            let digits = pin.split_once('=').map_or(pin.as_str(), |(_, digits)| digits);
            let pin = digits.replace(|c: char| c == ':' || c.is_ascii_whitespace(), "").to_ascii_lowercase();
            if pin.len() != 64 || !pin.chars().all(|c| c.is_ascii_hexdigit()) {
                return Err(Fault::bad_parameter(format!(
                    "{driver}.certSHA256 must be 64 hex digits, as openssl x509 -fingerprint -sha256 prints them"
                )));
            }
            Ok(Trust::Pin(pin))
        }
        (Some(name), None, false) => {
            bundle(&secrets.open(&format!("{driver}.caSecret"), name)?).map(Trust::Authorities)
        }
        _ => Err(Fault::bad_parameter("set only one of caSecret, certSHA256 and insecureSkipVerify")),
    }
}

pub fn refuse_plain_http(driver: &str, address: &Url, trust: &Trust) -> Result<(), Fault> {
    if address.scheme() == "https" || *trust == Trust::Anything {
        return Ok(());
    }
    Err(Fault::bad_parameter(format!(
        "{driver}.address is plain HTTP, which sends the password unencrypted and checks no certificate; \
         use HTTPS, or set insecureSkipVerify to accept that"
    )))
}

pub fn client_config(trust: &Trust) -> Result<ClientConfig, Fault> {
    // A post-quantum key makes the first message span two packets, on which some old TLS stacks hang.
    let mut provider = PROVIDER.as_ref().clone();
    provider.kx_groups.retain(|group| !group.name().post_quantum_secure());
    let verifier = Arc::new(Verifier { trust: trust.clone(), name: None, explain: rejection });
    let builder = tls::builder(provider.into())?.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = builder.with_no_client_auth();
    // A session cache for each of thousands of BMCs would cost more than it saves.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Carries a message with the certificate's fingerprint through rustls to [`fault`].
fn rejection(error: Error, trust: &Trust, leaf: &CertificateDer<'_>) -> Error {
    use CertificateError::*;
    let defect = match (error, trust) {
        (Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }), _) => {
            "is for another name than the host in the address"
        }
        (Error::InvalidCertificate(Expired | ExpiredContext { .. }), _) => "has expired",
        (Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }), _) => "is not valid yet",
        (_, Trust::Pin(_)) => "is not the one that certSHA256 names",
        (_, Trust::Authorities(_)) => "is not signed by the CA in caSecret",
        _ => "is not signed by a known CA, and there is no caSecret",
    };
    let message = format!(
        "the device's certificate {defect}; if you know it to be its own, trust it with certSHA256: {}",
        sha256_hex(leaf)
    );
    Other(OtherError(Arc::new(Fault::new("CertificateRejected", message)))).into()
}

/// Explains a failed handshake with `server`.
pub fn fault(server: &str, error: &Error) -> Fault {
    let Error::InvalidCertificate(problem) = error else {
        let needs = "it must speak TLS 1.2 or later on this port, with ECDHE and AES-GCM or ChaCha20";
        return Fault::new("TLSFailed", format!("no TLS with {server} ({error}); {needs}"));
    };
    if let CertificateError::Other(other) = problem
        && let Some(fault) = other.0.downcast_ref::<Fault>()
    {
        return fault.clone();
    }
    let needs = "it needs an X.509 v3 certificate with an elliptic-curve key or 2048 bits of RSA";
    Fault::new(
        "CertificateRejected",
        format!("{server} did not prove that it holds its key ({problem}); {needs}"),
    )
}
