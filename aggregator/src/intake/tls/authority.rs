//! Making the CA and its leaves. Time comes in as a value.

use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::hmac;
use fencepost_proto::names;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::tickets::Tickets;
use crate::net::PROVIDER;

const CA_DAYS: i64 = 20 * 365;
const LEAF_DAYS: i64 = 30;
/// An agent uses one up on each try, also on a replica that sends it away.
const TICKETS: usize = 4;

/// Both in PEM form. Not `Debug`, for the key's sake.
#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate(now: Timestamp) -> anyhow::Result<Self> {
        // P-256 would save a quarter of a full handshake, and nothing of a resumed one. That is not worth a smaller curve.
        Self::with_key(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384)?, now)
    }

    pub(super) fn with_key(key: &KeyPair, now: Timestamp) -> anyhow::Result<Self> {
        Ok(Self { certificate: ca_params(now).self_signed(key)?.pem(), key: key.serialize_pem() })
    }

    /// Fails rather than give a leaf that agents would reject.
    pub fn issue_leaf(&self, now: Timestamp) -> anyhow::Result<TlsAcceptor> {
        let (leaf, key) = self.leaf(now)?;
        self.verify(&leaf, now).context("its certificate and its key are not those of fencepost's CA")?;
        let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?.with_no_client_auth();
        let mut config = builder.with_single_cert(vec![leaf], key)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        config.ticketer =
            Arc::new(Tickets::new(self.derive(&format!("tickets of {}", day_of(now))).as_ref())?);
        config.send_tls13_tickets = TICKETS;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    /// A secret that all replicas share for this purpose, and that ends with the CA.
    pub fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.key.as_bytes()), purpose.as_bytes())
    }

    fn leaf(&self, now: Timestamp) -> anyhow::Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let issuer = Issuer::new(ca_params(now), KeyPair::from_pem(&self.key)?);
        let mut params = valid_for(LEAF_DAYS, names::AGGREGATOR, now);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(names::AGGREGATOR.try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate_for(issuer.key().algorithm())?;
        let leaf = params.signed_by(&key, &issuer)?.der().clone();
        Ok((leaf, PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }

    /// As an agent does.
    fn verify(&self, leaf: &CertificateDer<'_>, now: Timestamp) -> anyhow::Result<()> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(self.certificate.as_bytes()) {
            roots.add(certificate?)?;
        }
        let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        let (leaf, algorithms) =
            (ParsedCertificate::try_from(leaf)?, PROVIDER.signature_verification_algorithms);
        Ok(verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, algorithms.all)?)
    }
}

pub fn day_of(time: Timestamp) -> Date {
    time.to_zoned(TimeZone::UTC).date()
}

fn ca_params(now: Timestamp) -> CertificateParams {
    let mut params = valid_for(CA_DAYS, "fencepost", now);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Validity begins two days back, for nodes whose clocks are behind.
fn valid_for(days: i64, common_name: &str, now: Timestamp) -> CertificateParams {
    let midnight = |days: i64| {
        let date = day_of(now + SignedDuration::from_hours(24 * days));
        rcgen::date_time_ymd(date.year().into(), date.month().cast_unsigned(), date.day().cast_unsigned())
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (midnight(-2), midnight(days));
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        "2030-01-01T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * number)
    }

    #[test]
    fn a_leaf_holds_from_two_days_before_its_issue_until_a_month_after() {
        let ca = Authority::generate(day(0)).unwrap();
        let (leaf, _) = ca.leaf(day(100)).unwrap();
        assert_eq!(
            [97, 98, 129, 130].map(|at| ca.verify(&leaf, day(at)).is_ok()),
            [false, true, true, false]
        );
    }

    #[test]
    fn the_end_of_the_cas_own_validity_stops_nothing() {
        assert!(Authority::generate(day(0)).unwrap().issue_leaf(day(CA_DAYS + 365)).is_ok());
    }

    #[test]
    fn no_leaf_comes_of_a_certificate_and_a_key_that_do_not_belong_together() {
        let [ours, other] = [(); 2].map(|()| Authority::generate(day(0)).unwrap());
        for certificate in [other.certificate, String::new()] {
            assert!(Authority { certificate, ..ours.clone() }.issue_leaf(day(0)).is_err());
        }
    }
}
