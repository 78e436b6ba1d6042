//! ICMP echo.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use surge_ping::{Client, Config, ICMP, IcmpPacket, PingIdentifier, PingSequence};
use tokio::time::timeout;
use tracing::{info, warn};

const ECHO_REPLY_V4: u8 = 0;
const ECHO_REPLY_V6: u8 = 129;
/// Tells whoever captures a packet where it comes from.
const PAYLOAD: &[u8] = b"fencepost";

pub struct Icmp {
    v4: Option<Client>,
    v6: Option<Client>,
    /// A raw socket sees the replies to every program on the node.
    identifier: PingIdentifier,
    sequence: AtomicU16,
}

impl Icmp {
    /// Opens a datagram socket for each family, or else a raw one, or else goes without.
    pub fn open() -> Self {
        let open = |kind| Client::new(&Config::builder().kind(kind).build());
        let v4 =
            open(ICMP::V4).inspect_err(|error| warn!(%error, "no ICMP socket: probing IPv4 by HTTP only"));
        let v6 =
            open(ICMP::V6).inspect_err(|error| info!(%error, "no ICMP socket: probing IPv6 by HTTP only"));
        Self { v4: v4.ok(), v6: v6.ok(), identifier: fastrand::u16(..).into(), sequence: AtomicU16::new(0) }
    }

    fn client(&self, ip: IpAddr) -> Option<&Client> {
        if ip.is_ipv4() { self.v4.as_ref() } else { self.v6.as_ref() }
    }

    pub fn has_socket_for(&self, ip: IpAddr) -> bool {
        self.client(ip).is_some()
    }

    pub async fn reaches(&self, ip: IpAddr, deadline: Duration) -> bool {
        let Some(client) = self.client(ip) else { return false };
        let sequence = PingSequence(self.sequence.fetch_add(1, Ordering::Relaxed));
        let mut pinger = client.pinger(ip, self.identifier).await;
        // The pinger's own time-out does not cover a send that blocks.
        let reply = timeout(deadline, pinger.timeout(deadline).ping(sequence, PAYLOAD)).await;
        matches!(reply, Ok(Ok((packet, _))) if is_echo_reply(&packet, ip))
    }
}

/// surge-ping also hands over a router's error about our request.
fn is_echo_reply(packet: &IcmpPacket, from: IpAddr) -> bool {
    match packet {
        IcmpPacket::V4(packet) => packet.get_icmp_type().0 == ECHO_REPLY_V4 && packet.get_source() == from,
        IcmpPacket::V6(packet) => packet.get_icmpv6_type().0 == ECHO_REPLY_V6 && packet.get_source() == from,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use surge_ping::Icmpv6Packet;

    use super::*;

    #[test]
    fn only_the_targets_own_echo_reply_counts() {
        let [target, router] = ["2001:db8::1", "2001:db8::2"].map(|text| text.parse::<Ipv6Addr>().unwrap());
        let counts = |bytes: &[u8], from| {
            is_echo_reply(&IcmpPacket::V6(Icmpv6Packet::decode(bytes, from).unwrap()), target.into())
        };
        let reply = [ECHO_REPLY_V6, 0, 0, 0, 0, 1, 0, 1];
        let our_header = [&[0x60, 0, 0, 0, 0, 8, 58, 64][..], &[0; 16], &target.octets()].concat();
        let unreachable = [&[1, 3, 0, 0, 0, 0, 0, 0][..], &our_header, &[128, 0, 0, 0, 0, 1, 0, 1]].concat();
        assert!(counts(&reply, target));
        assert!(!counts(&reply, router));
        assert!(!counts(&unreachable, router));
        assert!(!counts(&unreachable, target));
    }
}
