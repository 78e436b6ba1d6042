//! A database's CA, and the one certificate that its members and their clients share.

use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::tls::Authority;

/// In PEM form.
#[derive(Clone, Debug)]
pub struct Certificates {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    pub(super) name: String,
}

impl Certificates {
    pub fn for_name(name: &str) -> Result<Self> {
        let ca = Authority::new("a database's CA")?;
        let (certificate, key) = ca.issue("database", vec![name.to_owned()])?;
        Ok(Self {
            ca: ca.pem,
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            name: name.to_owned(),
        })
    }

    pub(super) fn connector(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.as_bytes())?)?;
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_client_auth_cert(
                    vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?],
                    PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
                )?;
        Ok(Arc::new(config).into())
    }
}
