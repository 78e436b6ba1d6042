//! Opening devices.

use std::sync::Arc;

use fencepost_aggregator::drivers::Drivers;
use serde_json::json;

use crate::support::{Device, PASSWORD, fault};

#[test]
fn a_switch_is_kept_until_its_spec_target_or_secret_changes() {
    let (drivers, device) = (Drivers::default(), Device::redfish("https://bmc.test"));
    let is_kept_for = |next: &Device| {
        let first = device.open_in(&drivers).unwrap();
        Arc::ptr_eq(&first, &next.open_in(&drivers).unwrap())
    };
    assert!(is_kept_for(&device));
    assert!(!is_kept_for(&Device::redfish("https://other.test")));
    assert!(!is_kept_for(&device.clone().instance("i-1")));
    assert!(!is_kept_for(&device.clone().secret("password", "new")));
}

#[test]
fn retain_forgets_the_rest() {
    let (drivers, device) = (Drivers::default(), Device::redfish("https://${nodeName}.test"));
    let open = || ["n1", "n2"].map(|node| device.clone().node(node).open_in(&drivers).unwrap());
    let before = open();
    drivers.retain(|uid, node| (uid, node) == ("uid-1", "n1"));
    let after = open();
    assert!(Arc::ptr_eq(&before[0], &after[0]) && !Arc::ptr_eq(&before[1], &after[1]));
}

#[test]
fn a_switch_shows_no_secret() {
    let device = Device::agent("fence_ipmilan", json!({"passwd": PASSWORD})).secret("ip", "bmc.test");
    assert_eq!(format!("{:?}", device.open().unwrap()), r#"Switch("n1")"#);
}

#[test]
fn what_a_kubelet_sets_cannot_pick_another_host_path_or_plug() {
    for (address, id) in [
        ("https://bmc-${instanceID}", "1.other.test"),
        ("https://${instanceID}.bmc.test", "other.test#"),
        ("https://bmc.test/redfish/v1/Systems/${instanceID}", ".."),
    ] {
        fault(Device::redfish(address).instance(id).open(), "BadParameter");
    }
    for (key, id) in [("plug", "1,2"), ("plug", "1\naction=on"), ("ipaddr", "1.other.test")] {
        fault(
            Device::agent("fence_apc", json!({key: "a-${instanceID}"})).instance(id).open(),
            "BadParameter",
        );
    }
    fault(Device::redfish("https://${instanceID}.bmc.test").open(), "NoInstanceID");
}
