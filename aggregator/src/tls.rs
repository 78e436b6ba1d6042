//! The intake's certificates: a long-lived CA in a Secret, and a short-lived leaf in each replica's memory.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use fencepost_core::time::Mono;
use fencepost_proto::{clock, names};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use ring::rand::SystemRandom;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::api;
use crate::replica::Replica;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

const CA_KEY: &str = "ca.key";
/// The secret from which the keys between peers are derived.
pub const LEASE_KEY: &str = "lease.key";
const CA_DAYS: i64 = 20 * 365;
const LEAF_DAYS: i64 = 30;
const RENEW_EVERY: Duration = Duration::from_secs(24 * 60 * 60);
const CHECK_EVERY: Duration = Duration::from_secs(30);

/// Keeps the CA stored and published, and `acceptor` supplied with a leaf of it. Open streams outlive a renewal.
pub async fn keep_current(replica: &Replica, acceptor: watch::Sender<Option<TlsAcceptor>>) {
    let mut issued: Option<(Vec<u8>, Mono)> = None;
    loop {
        let renewed = async {
            let secret = stored_ca(replica).await?;
            let ca_cert = entry(&secret, names::CA_CERT_KEY)?;
            if issued
                .as_ref()
                .is_none_or(|(ca, at)| ca != ca_cert.as_bytes() || clock::mono().since(*at) > RENEW_EVERY)
            {
                acceptor.send_replace(Some(issue_leaf(entry(&secret, CA_KEY)?)?));
                issued = Some((ca_cert.into(), clock::mono()));
            }
            publish(replica, ca_cert).await
        };
        let result =
            renewed.await.inspect_err(|error| warn!("cannot set up the intake's certificate: {error:#}"));
        tokio::time::sleep(if result.is_ok() { CHECK_EVERY } else { Duration::from_secs(1) }).await;
    }
}

fn entry<'a>(secret: &'a Secret, key: &str) -> anyhow::Result<&'a str> {
    let text = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(key)?.0).ok());
    text.with_context(|| format!("the Secret {} has no {key}; delete it to have a new one made", names::CA))
}

fn metadata() -> ObjectMeta {
    let labels = BTreeMap::from([("app.kubernetes.io/name".to_owned(), "fencepost".to_owned())]);
    ObjectMeta { name: Some(names::CA.to_owned()), labels: Some(labels), ..ObjectMeta::default() }
}

/// Whichever replica creates the Secret first makes the CA for all.
async fn stored_ca(replica: &Replica) -> anyhow::Result<Secret> {
    let api: Api<Secret> = Api::namespaced(replica.client.clone(), names::NAMESPACE);
    if let Some(secret) = api::call(api.get_opt(names::CA)).await? {
        return Ok(secret);
    }
    let key = KeyPair::generate()?;
    let lease_key: [u8; 32] =
        ring::rand::generate(&SystemRandom::new()).map_err(|_| anyhow!("no randomness"))?.expose();
    let data = [
        (names::CA_CERT_KEY, ca_params().self_signed(&key)?.pem().into_bytes()),
        (CA_KEY, key.serialize_pem().into_bytes()),
        (LEASE_KEY, lease_key.to_vec()),
    ];
    let data = data.map(|(key, value)| (key.to_owned(), ByteString(value)));
    let secret = Secret { metadata: metadata(), data: Some(data.into()), ..Secret::default() };
    match api::call(api.create(&PostParams::default(), &secret)).await {
        Err(error) if error.is_conflict() => Ok(api::call(api.get(names::CA)).await?),
        created => Ok(created?),
    }
}

/// Agents cannot read Secrets, so they find the CA's certificate in a ConfigMap.
async fn publish(replica: &Replica, ca_cert: &str) -> anyhow::Result<()> {
    let api: Api<ConfigMap> = Api::namespaced(replica.client.clone(), names::NAMESPACE);
    let data = Some(BTreeMap::from([(names::CA_CERT_KEY.to_owned(), ca_cert.to_owned())]));
    let wanted = ConfigMap { metadata: metadata(), data, ..ConfigMap::default() };
    match api::call(api.get_opt(names::CA)).await? {
        Some(found) if found.data == wanted.data => {}
        Some(_) => {
            drop(api::call(api.patch(names::CA, &PatchParams::default(), &Patch::Merge(&wanted))).await?)
        }
        None => api::unless_gone(api::call(api.create(&PostParams::default(), &wanted)).await)?,
    }
    Ok(())
}

fn ca_params() -> CertificateParams {
    let mut params = valid_for(CA_DAYS, "fencepost");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Validity begins two days back, for nodes whose clocks are behind.
fn valid_for(days: i64, common_name: &str) -> CertificateParams {
    let midnight = |days: i64| {
        let date = (Timestamp::now() + SignedDuration::from_hours(24 * days)).to_zoned(TimeZone::UTC).date();
        rcgen::date_time_ymd(date.year().into(), date.month().cast_unsigned(), date.day().cast_unsigned())
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (midnight(-2), midnight(days));
    params
}

fn issue_leaf(ca_key: &str) -> anyhow::Result<TlsAcceptor> {
    let issuer = Issuer::new(ca_params(), KeyPair::from_pem(ca_key)?);
    let mut params = valid_for(LEAF_DAYS, names::AGGREGATOR);
    params.subject_alt_names = vec![rcgen::SanType::DnsName(names::AGGREGATOR.try_into()?)];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
    let mut config =
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
