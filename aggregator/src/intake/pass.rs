//! A pass lets an agent open a stream to any replica without a TokenReview, for as long as its first stream would have
//! lasted. A replica that restarts then costs the API server nothing for each node.

use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::Timestamp;

use super::auth::Agent;

/// A review lets an agent in for between one and two of these.
const STREAM_AGE: Duration = Duration::from_secs(30 * 60);
/// A pass with less time left is not worth a stream.
const LEAST_LEFT: Duration = Duration::from_secs(10);
const MAC_BYTES: usize = 32;

pub struct Pass {
    pub agent: Agent,
    ends_at: Timestamp,
}

impl Pass {
    pub fn after_review(agent: Agent, now: Timestamp) -> Self {
        Self { agent, ends_at: now.checked_add(STREAM_AGE.mul_f64(1.0 + fastrand::f64())).unwrap_or(now) }
    }

    pub fn left(&self, now: Timestamp) -> Duration {
        self.ends_at.duration_since(now).try_into().unwrap_or_default()
    }

    pub fn seal(&self, key: &hmac::Key) -> Vec<u8> {
        let text = serde_json::to_vec(&(&self.agent, self.ends_at)).unwrap_or_default();
        [hmac::sign(key, &text).as_ref(), &text].concat()
    }

    /// `None` unless some replica has sealed it with this key, and it still holds.
    pub fn open(sealed: &[u8], key: &hmac::Key, now: Timestamp) -> Option<Self> {
        let (mac, text) = sealed.split_at_checked(MAC_BYTES)?;
        hmac::verify(key, text, mac).ok()?;
        let (agent, ends_at) = serde_json::from_slice(text).ok()?;
        // The upper bound is for one that was sealed by a replica whose clock was ahead.
        Some(Self { agent, ends_at }).filter(|pass| (LEAST_LEFT..=2 * STREAM_AGE).contains(&pass.left(now)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pass_holds_unchanged_under_its_own_key_and_for_an_hour_at_most() {
        let agent = from_value(json!({"node": "n1", "node_uid": "u", "pod_uid": "p"})).unwrap();
        let [key, other] = [1, 2].map(|byte| hmac::Key::new(hmac::HMAC_SHA256, &[byte; 32]));
        let now: Timestamp = "2030-01-01T12:00:00Z".parse().unwrap();
        let sealed = Pass::after_review(agent, now).seal(&key);
        let opens = |sealed: &[u8], key, at| Pass::open(sealed, key, at).map(|pass| pass.agent.node);

        assert_eq!(opens(&sealed, &key, now + STREAM_AGE - LEAST_LEFT).unwrap(), "n1");
        assert_eq!(opens(&sealed, &key, now + 2 * STREAM_AGE), None);
        assert_eq!(opens(&sealed, &key, now - 2 * STREAM_AGE), None);
        assert_eq!(opens(&sealed, &other, now), None);
        for place in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[place] ^= 1;
            assert_eq!((opens(&changed, &key, now), opens(&sealed[..place], &key, now)), (None, None));
        }
    }
}
