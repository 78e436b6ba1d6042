//! Session tickets that every replica can open, a new one too. The keys of rustls' own end with their process.
//!
//! A resumed TLS 1.3 session still has a key exchange of its own, so a ticket's key reveals no traffic.

use anyhow::anyhow;
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use rustls::server::ProducesTickets;

/// The key changes with the date.
const LIFETIME_SECONDS: u32 = 24 * 3600;

#[derive(Debug)]
pub struct Tickets(RandomizedNonceKey);

impl Tickets {
    pub fn new(key: &[u8]) -> anyhow::Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key)
            .map(Self)
            .map_err(|_| anyhow!("cannot make the tickets' key"))
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let mut sealed = plain.to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok()?;
        Some([&nonce.as_ref()[..], &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = ticket.split_first_chunk::<NONCE_LEN>()?;
        Some(self.0.open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed.to_vec()).ok()?.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    use fencepost_proto::names::AGGREGATOR;
    use jiff::{SignedDuration, Timestamp};
    use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ECDSA_P384_SHA384, PKCS_ED25519};
    use rustls::client::Resumption;
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use rustls::{
        ClientConfig, ClientConnection, Connection, HandshakeKind, RootCertStore, ServerConnection,
    };
    use tokio_rustls::TlsAcceptor;

    use crate::intake::tls::Authority;
    use crate::net::PROVIDER;

    fn agent_of(ca: &Authority) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.certificate.as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(PROVIDER.clone());
        config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth()
    }

    /// Its kind, and how long the agent and the replica have worked on it.
    fn shake_hands(
        agent: &Arc<ClientConfig>,
        replica: &TlsAcceptor,
    ) -> Option<(HandshakeKind, [Duration; 2])> {
        let began = Instant::now();
        let client = ClientConnection::new(agent.clone(), AGGREGATOR.try_into().unwrap()).unwrap();
        let mut worked = [began.elapsed(), Duration::ZERO];
        let mut ends: [Connection; 2] =
            [client.into(), ServerConnection::new(replica.config().clone()).unwrap().into()];
        for (from, to) in [(0, 1), (1, 0), (0, 1), (1, 0)] {
            let (began, mut bytes) = (Instant::now(), Vec::new());
            ends[from].write_tls(&mut bytes).unwrap();
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                ends[to].read_tls(&mut rest).unwrap();
                ends[to].process_new_packets().ok()?;
            }
            worked[to] += began.elapsed();
        }
        Some((ends[0].handshake_kind()?, worked))
    }

    #[test]
    fn another_replica_resumes_a_session_on_the_same_day_and_under_the_same_ca() {
        let now = Timestamp::now();
        let [ca, other] = [(); 2].map(|()| Authority::generate(now).unwrap());
        let agent = Arc::new(agent_of(&ca));
        let kind =
            |ca: &Authority, at| shake_hands(&agent, &ca.issue_leaf(at).unwrap()).map(|(kind, _)| kind);
        assert_eq!(kind(&ca, now), Some(HandshakeKind::Full));
        assert_eq!(kind(&ca, now), Some(HandshakeKind::Resumed));
        assert_eq!(kind(&other, now), None);
        assert_eq!(kind(&ca, now + SignedDuration::from_hours(24)), Some(HandshakeKind::Full));
    }

    #[test]
    #[ignore = "a benchmark"]
    fn the_cost_of_a_handshake_by_curve() {
        const RUNS: u32 = 500;
        for (name, curve) in [
            ("P-256", &PKCS_ECDSA_P256_SHA256),
            ("P-384", &PKCS_ECDSA_P384_SHA384),
            ("Ed25519", &PKCS_ED25519),
        ] {
            let ca = Authority::with_key(&KeyPair::generate_for(curve).unwrap(), Timestamp::now()).unwrap();
            let replica = ca.issue_leaf(Timestamp::now()).unwrap();
            for resumption in [Resumption::disabled(), Resumption::default()] {
                let mut agent = agent_of(&ca);
                agent.resumption = resumption;
                let agent = Arc::new(agent);
                let runs: Vec<_> = (0..RUNS).map(|_| shake_hands(&agent, &replica).unwrap()).collect();
                let [agent, replica] =
                    [0, 1].map(|end| runs.iter().map(|(_, it)| it[end]).sum::<Duration>() / RUNS);
                println!("{name}, {:?}: {agent:.0?} for the agent, {replica:.0?} for the replica", runs[1].0);
            }
        }
    }
}
