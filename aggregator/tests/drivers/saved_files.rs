//! Secrets that were made from files as editors, Windows and `cat` leave them.

use std::sync::Arc;

use fencepost_aggregator::drivers::Drivers;
use serde_json::json;

use crate::support::bmc::{Bmc, SYSTEM};
use crate::support::certificates::Identity;
use crate::support::{Device, PASSWORD, SCRIPTS, USERNAME, fault};

const MARK: char = '\u{feff}';
const HINT: &str = "the password begins or ends with white space";

/// As `echo`, Notepad and PowerShell save a text.
fn saved(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("{MARK}{}\r\n", text.replace('\n', "\r\n"));
    [
        format!("{text}\n").into(),
        format!("{MARK}{text}").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ]
}

/// A switch is made anew if its settings differ in any way.
#[test]
fn every_driver_reads_a_saved_login_like_a_clean_one() {
    let block = json!({"address": "https://bmc.test", "credentialsSecret": "bmc"});
    for spec in [
        json!({"redfish": block}),
        json!({"proxmox": block}),
        json!({"vsphere": block}),
        json!({"ipmi": {"address": "bmc.test", "credentialsSecret": "bmc"}}),
        json!({"ec2": {"region": "eu-west-1", "credentialsSecret": "bmc"}}),
        json!({"agent": {"name": "fence_say", "parametersSecret": "bmc"}}),
        json!({"agent": {"name": "fence_ipmilan", "parameters": {"ip": "bmc.test"}, "parametersSecret": "bmc"}}),
    ] {
        let (drivers, values) = (
            Drivers::new(SCRIPTS, []),
            [("username", USERNAME), ("password", " pä ss "), ("sessionToken", "t")],
        );
        let device = values.iter().fold(Device::new(spec.clone()), |it, (key, value)| it.secret(key, value));
        let clean = device.open_in(&drivers).unwrap();
        let is_same = |device: Device| Arc::ptr_eq(&clean, &device.open_in(&drivers).unwrap());
        for (key, value) in values {
            for bytes in saved(value) {
                assert!(is_same(device.clone().secret_bytes(key, &bytes)), "{spec} {bytes:?}");
            }
        }
        assert!(!is_same(device.secret("password", "pä ss")), "{spec}");
    }
}

#[tokio::test]
async fn a_password_that_is_not_text_is_never_sent_and_a_key_that_is_not_read_may_hold_anything() {
    let bmc = Bmc::start().await;
    // Latin-1, UTF-16 with no mark, and UTF-16 that is cut short.
    for bytes in [&b"p\xe4ss"[..], b"p\0w\0", b"\xff\xfep\0w"] {
        let with = |key| Device::redfish(&bmc.url).secret_bytes(key, bytes);
        assert!(fault(with("password").state().await, "SecretInvalid").contains("key password"));
        assert!(bmc.requests().is_empty());
        with("keystore.p12").state().await.unwrap();
        bmc.requests();
    }
}

#[tokio::test]
async fn every_certificate_of_a_saved_or_joined_bundle_is_trusted() {
    let [own, other] = ["own", "other"].map(Identity::self_signed);
    let bmc = Bmc::start_tls(&own).await;
    let device = Device::redfish_with(&bmc.url, json!({"caSecret": "bmc"}));
    let (own, other) = (own.pem(), other.pem());
    let joined = [
        format!("{MARK}{other}{MARK}{own}"),
        format!("{MARK}{}{MARK}{own}", other.trim_end()),
        format!("{}{own}", other.trim_end()),
        format!("{other}  {}", own.replace('\n', " \n  ")),
    ];
    for bytes in
        [saved(&own), saved(&(own.clone() + &other))].concat().into_iter().chain(joined.map(Vec::from))
    {
        device.clone().secret_bytes("ca.crt", &bytes).state().await.unwrap();
    }
    fault(device.secret("ca.crt", &format!("{other}# {own}")).state().await, "CertificateRejected");
}

#[tokio::test]
async fn an_address_may_be_in_capitals() {
    let bmc = Bmc::start().await;
    for path in ["", "/redfish/v1/", SYSTEM] {
        let address = format!("{}{path}", bmc.url).to_uppercase();
        Device::redfish_with(&address, json!({"insecureSkipVerify": true})).state().await.unwrap();
    }
}

#[tokio::test]
async fn a_rejected_login_mentions_white_space_at_either_end_of_the_password() {
    let bmc = Bmc::start().await;
    for (password, is_padded) in
        [(format!("{PASSWORD} "), true), (format!("\u{a0}{PASSWORD}"), true), ("wr ong\n".into(), false)]
    {
        let redfish = Device::redfish(&bmc.url).secret("password", &password);
        assert_eq!(fault(redfish.state().await, "LoginRejected").contains(HINT), is_padded);
        let agent = Device::agent("fence_say", json!({})).secret("passwd", &password);
        assert_eq!(fault(agent.state().await, "AgentFailed").contains(HINT), is_padded);
    }
}
