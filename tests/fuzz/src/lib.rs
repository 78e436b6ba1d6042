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
    Target { name: "report", examples: intake::reports, check: intake::report },
    Target { name: "token-review", examples: intake::reviews, check: intake::review },
    Target { name: "directive", examples: agent::directives, check: agent::directive },
    Target { name: "lease", examples: agent::leases, check: agent::lease },
    Target { name: "icmp", examples: agent::packets, check: agent::packet },
    Target { name: "api-reply", examples: agent::replies, check: agent::reply },
    Target { name: "redfish", examples: device::resources, check: device::resource },
    Target { name: "redfish-link", examples: device::links, check: device::link },
    Target { name: "fence-agent", examples: device::outputs, check: device::output },
];

fn texts<const N: usize>(texts: [impl ToString; N]) -> Vec<Vec<u8>> {
    texts.map(|text| text.to_string().into_bytes()).into()
}
