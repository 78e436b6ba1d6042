//! What the agent reads: from the leader, its peers, anyone who can send it a packet, and the API server.

use std::net::{Ipv4Addr, Ipv6Addr};

use fencepost_agent::api_reader::answer::{Lookup, Reply};
use fencepost_agent::{Agent, Identity};
use fencepost_core::report::MAX_TARGETS;
use fencepost_core::time::{Mono, Now};
use fencepost_core::watchdog::agent::Read;
use fencepost_proto::crd::NodeWatchdog;
use fencepost_proto::names::MAX_ADDRESSES;
use fencepost_proto::peer::Key;
use fencepost_proto::v1;
use jiff::Timestamp;
use prost::Message;
use serde_json::{Value, json};
use surge_ping::{Config, Icmpv4Packet, Icmpv6Packet};

use crate::texts;

const ADDRESSES: [&str; 2] = ["224.0.0.1", "2001:db8::1"];
const KEY: [u8; 32] = [7; 32];

pub fn directives() -> Vec<Vec<u8>> {
    let target = |number, addresses| v1::Target {
        uid: format!("n{number}"),
        addresses: ADDRESSES.into_iter().cycle().take(addresses).map(String::from).collect(),
        ..v1::Target::default()
    };
    let ward = |number| v1::Ward {
        holder_uid: format!("n{number}"),
        generation: 1,
        terms: Some(v1::Terms { lease_ms: u32::MAX, timeout_s: u32::MAX }),
        key: KEY.into(),
        revocation_id: Some(7),
        disarmed: false,
    };
    let directive = |nodes, addresses| {
        let targets = (0..nodes).map(|number| target(number, addresses)).collect();
        let wards = (0..nodes).map(ward).collect();
        let assignment = v1::Assignment { id: 1, targets, wards, ..v1::Assignment::default() };
        v1::Directive { kind: Some(v1::directive::Kind::Assignment(assignment)) }.encode_to_vec()
    };
    vec![directive(1, 2 * MAX_ADDRESSES + 2), directive(MAX_TARGETS + 1, 2)]
}

/// The agent is only told. Nothing runs its probes, so no packet is sent.
pub fn directive(bytes: &[u8]) -> bool {
    let Ok(directive) = v1::Directive::decode(bytes) else { return false };
    let identity =
        Identity { node_name: "n1".into(), boot: "boot".into(), pod_name: "agent".into(), pod: "pod".into() };
    let agent = Agent::new(identity);
    agent.apply_directive(directive);
    let report = agent.report();
    assert!(report.sightings.len().max(report.promises.len()) <= MAX_TARGETS);
    for target in agent.sightings.targets().borrow().iter() {
        assert!(
            target.pace.interval.as_millis() >= 100 && (1..=MAX_ADDRESSES).contains(&target.addresses.len())
        );
        assert!(!target.addresses.iter().any(|ip| ip.is_multicast() || ip.is_unspecified()), "{target:?}");
    }
    true
}

fn exchange() -> (Key, v1::LeaseRequest, v1::LeaseGrant) {
    let key = Key::new(&KEY).expect("it is long enough");
    let request = key.request(&"holder".into(), 3, 1_000_000);
    let grant = key.grant(&request);
    (key, request, grant)
}

pub fn leases() -> Vec<Vec<u8>> {
    let (_, request, grant) = exchange();
    vec![request.encode_to_vec(), grant.encode_to_vec()]
}

/// Whoever has overheard one exchange can make nothing else that passes.
pub fn lease(bytes: &[u8]) -> bool {
    let (key, overheard, its_grant) = exchange();
    let request = v1::LeaseRequest::decode(bytes).ok().filter(|request| key.made_request(request));
    let grant = v1::LeaseGrant::decode(bytes).unwrap_or_default();
    let is_granted = key.made_grant(&grant, &overheard);
    assert!(request.iter().all(|request| *request == overheard), "{request:?}");
    assert_eq!(is_granted, grant == its_grant);
    assert!(!key.made_grant(&grant, &v1::LeaseRequest { asked_at_us: 1_000_001, ..overheard }));
    request.is_some() || is_granted
}

pub fn packets() -> Vec<Vec<u8>> {
    let echo = |kind| [kind, 0, 0, 0, 0, 1, 0, 1];
    let v4 = [0x45, 0, 0, 56, 0, 0, 0, 0, 64, 1, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    let v6 = [&[0x60, 0, 0, 0, 0, 8, 58, 64][..], &[1; 32]].concat();
    vec![
        [&v4[..], &echo(0)].concat(),
        [&v4[..], &echo(3), &v4, &echo(8)].concat(),
        echo(129).into(),
        [&echo(1)[..], &v6, &echo(128)].concat(),
    ]
}

/// The parser is surge-ping's, but a panic in it would end the agent, and so reset an armed node.
pub fn packet(bytes: &[u8]) -> bool {
    // As socket types: SOCK_DGRAM, for which the kernel strips the IP header, and SOCK_RAW.
    let kinds = [Config::default().sock_type_hint, 3.into()];
    let v4 =
        kinds.map(|kind| Icmpv4Packet::decode(bytes, kind, Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST).is_ok());
    let is_accepted = Icmpv6Packet::decode(bytes, Ipv6Addr::LOCALHOST).is_ok() || v4.contains(&true);
    assert!(!is_accepted || bytes.len() >= 8);
    is_accepted
}

pub fn replies() -> Vec<Vec<u8>> {
    let spec = json!({
        "nodeUID": "node", "generation": 1, "bootID": "boot", "podUID": "pod",
        "timeoutSeconds": 3, "leaseMilliseconds": 5_000, "witnesses": [], "agentRights": "",
    });
    texts([
        json!({"metadata": {"name": "n1"}, "spec": spec, "status": {"phase": "Armed"}}),
        json!({"code": 404, "reason": "NotFound", "details": {"name": "n1"}}),
    ])
}

/// Gone stops a watchdog. One reply means that only if it is a refusal that names the record.
pub fn reply(bytes: &[u8]) -> bool {
    let (now, ready) = (Now { mono: Mono::default(), wall: Timestamp::UNIX_EPOCH }, Reply::Body("ok".into()));
    let text = String::from_utf8_lossy(bytes);
    let answer = |reply| Lookup::custom("n1").answer::<NodeWatchdog>(&reply, &ready, &text, now);
    let found = answer(Reply::Body(text.to_string()));
    assert!(!matches!(found, Read::Gone));

    let json: Value = serde_json::from_str(&text).unwrap_or_default();
    let refusal = serde_json::from_value(json.clone()).ok().filter(|_| json["details"].is_object());
    let is_gone = matches!(refusal.map(Reply::Refusal).map(answer), Some(Read::Gone));
    assert!(!is_gone || (json["reason"] == "NotFound" && json["details"]["name"] == "n1"), "{json}");
    is_gone || matches!(found, Read::Found(_))
}
