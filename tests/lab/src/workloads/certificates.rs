//! A database's CA, and the one certificate that its members and their clients share.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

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
        let (mut ca, ca_key) = (CertificateParams::default(), KeyPair::generate()?);
        ca.distinguished_name.push(DnType::CommonName, "a database's CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let (mut leaf, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
        leaf.use_authority_key_identifier_extension = true;
        Ok(Self {
            ca: ca.self_signed(&ca_key)?.pem(),
            certificate: leaf.signed_by(&key, &Issuer::new(ca, ca_key))?.pem(),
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
