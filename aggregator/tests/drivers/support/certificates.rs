//! Certificates of the kinds that BMCs have.

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};

pub struct Identity {
    pub certificate: Certificate,
    pub key: KeyPair,
    params: CertificateParams,
}

impl Identity {
    /// Self-signed and marked as a CA, as `openssl req -x509` makes them.
    pub fn self_signed(name: &str) -> Self {
        let (mut params, key) = (params(name), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { certificate: params.self_signed(&key).unwrap(), key, params }
    }

    pub fn issue(&self, name: &str) -> Self {
        self.sign(params(name))
    }

    pub fn issue_expired(&self, name: &str) -> Self {
        let mut params = params(name);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        self.sign(params)
    }

    pub fn pem(&self) -> String {
        self.certificate.pem()
    }

    pub fn fingerprint(&self) -> String {
        digest(&SHA256, self.certificate.der()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn sign(&self, params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap();
        Self { certificate, key, params }
    }
}

fn params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
