//! What a replica tells an agent about getting in, beside the gRPC call itself.

use std::time::Duration;

/// In the answer to the call, and in the agent's next call: what spares it a TokenReview.
pub const PASS_HEADER: &str = "fencepost-pass-bin";
/// The answer below comes before TLS, so anyone on the path can forge it. It must not keep an agent away for long.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
pub const MAX_BUSY_BYTES: usize = 64;
const BUSY: &str = "HTTP/1.1 503 Busy\r\nRetry-After: ";

/// Sent in place of a handshake, which is the very work that the replica has no time for.
pub fn busy(retry_after: Duration) -> String {
    format!("{BUSY}{}\r\n\r\n", retry_after.as_secs() + u64::from(retry_after.subsec_nanos() > 0))
}

pub fn retry_after(answer: &[u8]) -> Option<Duration> {
    let seconds = str::from_utf8(answer).ok()?.strip_prefix(BUSY)?.trim_end().parse().ok()?;
    Some(Duration::from_secs(seconds).clamp(Duration::from_secs(1), LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_rounded_up_and_bounded() {
        let told = |ms| retry_after(busy(Duration::from_millis(ms)).as_bytes()).unwrap().as_secs();
        assert_eq!([0, 1_001, 3_000, 3_600_000].map(told), [1, 2, 3, 10]);
        assert_eq!(retry_after(b"\x15\x03\x03\x00\x02\x02\x32"), None);
    }
}
