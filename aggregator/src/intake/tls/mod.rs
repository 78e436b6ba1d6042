//! The intake's certificates: a long-lived CA in a Secret, and a short-lived leaf in each replica's memory.

mod authority;
mod tickets;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow};
use aws_lc_rs::hmac;
use fencepost_proto::names;
use jiff::Timestamp;
use jiff::civil::Date;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

pub use self::authority::Authority;
use crate::index::{CA_KEY, LEASE_KEY};
use crate::kubernetes::api;
use crate::replica::Replica;

const CHECK_EVERY: Duration = Duration::from_secs(30);

/// Keeps the CA stored and published, `acceptor` supplied with a leaf of it, and `pass_key` with its key for passes.
/// Open streams outlive a renewal.
pub async fn keep_current(
    replica: &Replica,
    acceptor: watch::Sender<Option<TlsAcceptor>>,
    pass_key: watch::Sender<Option<hmac::Key>>,
) -> Infallible {
    let mut leaf = Leaf { acceptor, issued: None };
    let watched =
        || replica.index().secrets.get(names::CA).and_then(|it| it.metadata.resource_version.clone());
    loop {
        let version = watched();
        let renewed = async {
            let secret = stored_ca(replica).await?;
            let ca = authority_in(&secret).and_then(|ca| leaf.renew(&ca, replica.clock.wall()).map(|()| ca));
            let ca = ca.with_context(|| format!("delete the Secret {} to have a new one made", names::CA))?;
            pass_key.send_replace(Some(hmac::Key::new(hmac::HMAC_SHA256, ca.derive("passes").as_ref())));
            publish(replica, &ca.certificate).await
        };
        if let Err(error) = renewed.await {
            warn!("cannot set up the intake's certificate: {error:#}");
            sleep(Duration::from_secs(1)).await;
            continue;
        }
        // Once one replica has published a new CA, agents reject the others' leaves, so all must follow at once.
        let changed = async {
            while watched() == version {
                sleep(Duration::from_millis(250)).await;
            }
        };
        let _ = timeout(CHECK_EVERY, changed).await;
    }
}

struct Leaf {
    acceptor: watch::Sender<Option<TlsAcceptor>>,
    issued: Option<(Authority, Date)>,
}

impl Leaf {
    /// By the date, not by a timer: a leaf that was made while the clock was wrong goes when the clock is set.
    fn renew(&mut self, ca: &Authority, now: Timestamp) -> anyhow::Result<()> {
        let wanted = Some((ca.clone(), authority::day_of(now)));
        if self.issued != wanted {
            self.acceptor.send_replace(Some(ca.issue_leaf(now)?));
            self.issued = wanted;
            info!("issued the intake's certificate");
        }
        Ok(())
    }
}

fn authority_in(secret: &Secret) -> anyhow::Result<Authority> {
    let entry = |key: &str| {
        let text = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(key)?.0).ok());
        text.map(str::to_owned).with_context(|| format!("it has no {key}"))
    };
    Ok(Authority { certificate: entry(names::CA_CERT_KEY)?, key: entry(CA_KEY)? })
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
    let ca = Authority::generate(replica.clock.wall())?;
    let mut lease_key = vec![0; 32];
    aws_lc_rs::rand::fill(&mut lease_key).map_err(|_| anyhow!("no randomness"))?;
    let data = [
        (names::CA_CERT_KEY, ca.certificate.into_bytes()),
        (CA_KEY, ca.key.into_bytes()),
        (LEASE_KEY, lease_key),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leaf_is_renewed_with_each_new_date_or_ca_and_outlives_a_broken_ca() {
        let (acceptor, mut served) = watch::channel(None);
        let mut leaf = Leaf { acceptor, issued: None };
        let [ca, other] = [(); 2].map(|()| Authority::generate(Timestamp::now()).unwrap());
        let broken = Authority { key: ca.key.clone(), ..other.clone() };
        for (ca, time, is_renewed) in [
            (&ca, "2030-01-01T00:00Z", true),
            (&ca, "2030-01-01T23:59Z", false),
            (&ca, "2030-01-02T00:00Z", true),
            (&ca, "2029-06-01T00:00Z", true),
            (&other, "2029-06-01T00:00Z", true),
            (&broken, "2029-06-01T00:00Z", false),
        ] {
            assert_eq!(leaf.renew(ca, time.parse().unwrap()).is_err(), *ca == broken);
            assert_eq!(served.borrow_and_update().has_changed(), is_renewed, "{time}");
            assert!(served.borrow().is_some());
        }
    }
}
