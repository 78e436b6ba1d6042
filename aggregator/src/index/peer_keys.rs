//! The keys between peers. They are derived from one stored secret, so that every leader hands out the same ones.

use aws_lc_rs::hmac;
use fencepost_core::ids::NodeUid;
use fencepost_core::watchdog::Generation;
use fencepost_proto::names;
use k8s_openapi::api::core::v1::Secret;

use super::Index;

pub const CA_KEY: &str = "ca.key";
/// The secret from which the keys between peers are derived.
pub const LEASE_KEY: &str = "lease.key";
const MIN_SECRET_BYTES: usize = 32;
const ID_LENGTH: usize = 16;

pub struct PeerKeys {
    secret: hmac::Key,
    /// Names the secret, and tells nothing about it.
    pub id: String,
}

impl PeerKeys {
    pub fn of(index: &Index) -> Option<Self> {
        Self::in_secret(index.secrets.get(names::CA)?)
    }

    /// The aggregator may not edit a Secret, so the CA's key stands in for a lease key that is lost or too short.
    fn in_secret(secret: &Secret) -> Option<Self> {
        let entries = [LEASE_KEY, CA_KEY].into_iter().filter_map(|name| secret.data.as_ref()?.get(name));
        let bytes = entries.map(|entry| &entry.0).find(|bytes| bytes.len() >= MIN_SECRET_BYTES)?;
        let secret = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let mut id = names::sha256_hex(hmac::sign(&secret, b"id").as_ref());
        id.truncate(ID_LENGTH);
        Some(Self { secret, id })
    }

    pub fn between(&self, holder: &NodeUid, witness: &NodeUid, generation: Generation) -> Vec<u8> {
        hmac::sign(&self.secret, format!("{holder}\n{witness}\n{generation}").as_bytes()).as_ref().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn id_of(entries: &[(&str, &[u8])]) -> Option<String> {
        let data = entries.iter().map(|(name, bytes)| (name.to_string(), ByteString(bytes.to_vec())));
        PeerKeys::in_secret(&Secret { data: Some(data.collect()), ..Secret::default() }).map(|keys| keys.id)
    }

    #[test]
    fn the_cas_key_stands_in_for_a_lease_key_that_is_lost_or_could_be_guessed() {
        let (ca, lease, short) = ((CA_KEY, &[1; 99][..]), (LEASE_KEY, &[2; 32][..]), (LEASE_KEY, &b"x"[..]));
        assert_eq!(id_of(&[ca, lease]), id_of(&[lease]));
        assert!(id_of(&[ca]).is_some() && id_of(&[ca]) != id_of(&[lease]));
        assert_eq!(id_of(&[ca, short]), id_of(&[ca]));
        assert_eq!(id_of(&[short]), None);
    }
}
