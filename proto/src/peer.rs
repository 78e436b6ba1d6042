//! The MACs on lease requests and grants.

use aws_lc_rs::hmac;
use fencepost_core::ids::NodeUid;
use fencepost_core::watchdog::Generation;

use crate::v1::{LeaseGrant, LeaseRequest};

pub const LEASE_PATH: &str = "/v1/lease";
/// The most that either body may hold.
pub const MAX_BODY_BYTES: usize = 1024;

const MIN_KEY_BYTES: usize = 16;
const REQUEST: &[u8] = b"fencepost lease request v1\0";
const GRANT: &[u8] = b"fencepost lease grant v1\0";

/// The secret of one holder and one witness, for one generation.
#[derive(Clone)]
pub struct Key(hmac::Key);

impl Key {
    /// `None` for a key that is short enough to guess.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        (bytes.len() >= MIN_KEY_BYTES).then(|| Self(hmac::Key::new(hmac::HMAC_SHA256, bytes)))
    }

    pub fn request(&self, holder: &NodeUid, generation: Generation, asked_at_us: u64) -> LeaseRequest {
        let unsigned = LeaseRequest { holder_uid: holder.to_string(), generation, asked_at_us, mac: vec![] };
        LeaseRequest { mac: self.sign(REQUEST, &unsigned), ..unsigned }
    }

    pub fn grant(&self, request: &LeaseRequest) -> LeaseGrant {
        LeaseGrant { mac: self.sign(GRANT, request) }
    }

    pub fn made_request(&self, request: &LeaseRequest) -> bool {
        hmac::verify(&self.0, &signed_bytes(REQUEST, request), &request.mac).is_ok()
    }

    pub fn made_grant(&self, grant: &LeaseGrant, request: &LeaseRequest) -> bool {
        hmac::verify(&self.0, &signed_bytes(GRANT, request), &grant.mac).is_ok()
    }

    fn sign(&self, label: &[u8], request: &LeaseRequest) -> Vec<u8> {
        hmac::sign(&self.0, &signed_bytes(label, request)).as_ref().to_vec()
    }
}

/// The one field of varying length comes last, so no two requests give the same bytes.
fn signed_bytes(label: &[u8], request: &LeaseRequest) -> Vec<u8> {
    let (generation, asked_at) = (request.generation.to_be_bytes(), request.asked_at_us.to_be_bytes());
    [label, &generation, &asked_at, request.holder_uid.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> Key {
        Key::new(&[byte; 32]).unwrap()
    }

    #[test]
    fn a_request_is_bound_to_its_key_and_every_field() {
        let request = key(1).request(&"holder".into(), 7, 100);
        assert!(key(1).made_request(&request));
        assert!(!key(2).made_request(&request));
        for changed in [
            LeaseRequest { holder_uid: "other".into(), ..request.clone() },
            LeaseRequest { generation: 8, ..request.clone() },
            LeaseRequest { asked_at_us: 101, ..request.clone() },
            LeaseRequest { mac: vec![], ..request.clone() },
        ] {
            assert!(!key(1).made_request(&changed), "{changed:?}");
        }
    }

    #[test]
    fn a_grant_answers_one_request_only() {
        let [first, second] = [100, 200].map(|at| key(1).request(&"holder".into(), 7, at));
        let grant = key(1).grant(&first);
        assert!(key(1).made_grant(&grant, &first));
        assert!(!key(1).made_grant(&grant, &second));
        assert!(!key(2).made_grant(&grant, &first));
    }

    #[test]
    fn a_request_sent_back_is_no_grant() {
        let request = key(1).request(&"holder".into(), 7, 100);
        assert!(!key(1).made_grant(&LeaseGrant { mac: request.mac.clone() }, &request));
    }

    #[test]
    fn a_short_key_is_refused() {
        assert!(Key::new(&[]).is_none() && Key::new(&[1; 15]).is_none());
    }
}
