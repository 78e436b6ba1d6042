//! Whom the password is sent to.

use std::{env, fs};

use rustls::version::{TLS12, TLS13};
use serde_json::json;
use tokio::process::Command;

use crate::support::bmc::Bmc;
use crate::support::certificates::Identity;
use crate::support::{Device, fault};

const LOOPBACK: &str = "127.0.0.1";

fn with_ca(bmc: &Bmc, ca: &Identity) -> Device {
    Device::redfish_with(&bmc.url, json!({"caSecret": "bmc"})).secret("ca.crt", &ca.pem())
}

fn with_pin(bmc: &Bmc, pin: &str) -> Device {
    Device::redfish_with(&bmc.url, json!({"certSHA256": pin}))
}

#[tokio::test]
async fn an_unknown_certificate_is_sent_nothing_and_its_fingerprint_is_shown() {
    let (identity, other) = (Identity::self_signed(LOOPBACK), Identity::self_signed(LOOPBACK));
    let bmc = Bmc::start_tls(&identity).await;
    for device in [Device::redfish(&bmc.url), with_ca(&bmc, &other), with_pin(&bmc, &other.fingerprint())] {
        let message = fault(device.state().await, "CertificateRejected");
        assert!(message.ends_with(&identity.fingerprint()), "{message}");
    }
    assert!(bmc.requests().is_empty());
}

#[tokio::test]
async fn a_self_signed_certificate_for_the_wrong_name_can_be_pinned_given_or_left_unverified() {
    let identity = Identity::self_signed("idrac-default");
    let pairs: Vec<_> =
        (0..64).step_by(2).map(|at| identity.fingerprint()[at..at + 2].to_uppercase()).collect();
    for version in [&TLS12, &TLS13] {
        let bmc = Bmc::start_tls_only(&identity, version).await;
        with_pin(&bmc, &identity.fingerprint()).state().await.unwrap();
        for (label, separator) in
            [("", ":"), ("", " "), ("sha256 Fingerprint=", ":"), ("SHA2-256(stdin)= ", "")]
        {
            with_pin(&bmc, &format!("{label}{}\n", pairs.join(separator))).state().await.unwrap();
        }
        with_ca(&bmc, &identity).state().await.unwrap();
        let address = bmc.url.replace("https", "idrac-redfish");
        Device::redfish_with(&address, json!({"insecureSkipVerify": true})).state().await.unwrap();
    }
}

#[tokio::test]
async fn a_ca_confirms_only_the_name_and_the_time_that_it_signed() {
    let ca = Identity::self_signed("ca");
    with_ca(&Bmc::start_tls(&ca.issue(LOOPBACK)).await, &ca).state().await.unwrap();
    for (identity, flaw) in [(ca.issue("bmc-n2"), "another name"), (ca.issue_expired(LOOPBACK), "expired")] {
        let bmc = Bmc::start_tls(&identity).await;
        assert!(fault(with_ca(&bmc, &ca).state().await, "CertificateRejected").contains(flaw));
    }
}

#[tokio::test]
async fn a_copy_of_the_pinned_certificate_is_no_use_without_its_key() {
    let mut copy = Identity::self_signed(LOOPBACK);
    copy.key = Identity::self_signed(LOOPBACK).key;
    for version in [&TLS12, &TLS13] {
        let bmc = Bmc::start_tls_only(&copy, version).await;
        fault(with_pin(&bmc, &copy.fingerprint()).state().await, "CertificateRejected");
        assert!(bmc.requests().is_empty());
    }
}

#[tokio::test]
async fn an_image_without_roots_rejects_certificates_and_nothing_worse() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty.pem"), "").unwrap();
    for roots in ["empty.pem", "missing.pem"] {
        let mut rerun = Command::new(env::current_exe().unwrap());
        rerun.args(["redfish_tls::an_unknown_certificate", "redfish_tls::a_ca_confirms"]).env_clear();
        let output = rerun.env("SSL_CERT_FILE", folder.path().join(roots)).output().await.unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("2 passed"), "{output:?}");
    }
}

#[tokio::test]
async fn a_port_that_speaks_plain_http_is_explained() {
    let bmc = Bmc::start().await;
    fault(Device::redfish(&bmc.url.replace("http", "https")).state().await, "TLSFailed");
}

#[test]
fn plain_http_is_refused_unless_it_is_allowed_by_name() {
    for address in ["http://bmc.test", "HTTP://bmc.test", "idrac-redfish+http://bmc.test"] {
        let open = |spec| Device::redfish_with(address, spec).open();
        for spec in [json!({}), json!({"insecureSkipVerify": false})] {
            assert!(fault(open(spec), "BadParameter").contains("set insecureSkipVerify"));
        }
        open(json!({"insecureSkipVerify": true})).unwrap();
    }
}

#[tokio::test]
async fn trust_that_could_not_work_is_refused() {
    let (bmc, ca) = (Bmc::start().await, Identity::self_signed("ca"));
    fault(with_pin(&bmc, &ca.fingerprint()).open(), "BadParameter");
    fault(with_ca(&bmc, &ca).open(), "BadParameter");

    let device = |spec| Device::redfish_with("https://bmc.test", spec);
    fault(device(json!({"certSHA256": "abc"})).open(), "BadParameter");
    fault(device(json!({"certSHA256": ca.fingerprint(), "insecureSkipVerify": true})).open(), "BadParameter");
    fault(device(json!({"caSecret": "other"})).open(), "SecretMissing");
    fault(device(json!({"caSecret": "bmc"})).open(), "SecretInvalid");
    fault(device(json!({"caSecret": "bmc"})).secret("ca.crt", "not PEM").open(), "SecretInvalid");
}
