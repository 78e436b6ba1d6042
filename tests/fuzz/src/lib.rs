//! One target for each parser that reads the network. `cargo lab fuzz` runs them under libFuzzer, and the tests
//! run them on seeded changes to their examples.

mod agent;
mod device;
mod intake;
#[cfg(test)]
mod tests;

pub struct Target {
    pub name: &'static str,
    /// Inputs that the parser accepts.
    pub examples: fn() -> Vec<Vec<u8>>,
    /// Says whether the parser accepted the input. Panics if it broke a rule.
    pub check: fn(&[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    intake::REPORT,
    intake::TOKEN_REVIEW,
    agent::DIRECTIVE,
    agent::LEASE,
    agent::ICMP,
    agent::API_REPLY,
    device::REDFISH,
    device::REDFISH_LINK,
    device::FENCE_AGENT,
];

fn texts<const N: usize>(texts: [impl ToString; N]) -> Vec<Vec<u8>> {
    texts.map(|text| text.to_string().into_bytes()).into()
}
