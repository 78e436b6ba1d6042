//! What the aggregator reads from a BMC, itself or through a fence agent.

use fencepost_aggregator::drivers::agent_output::{power_state, redacted_tail};
use fencepost_aggregator::drivers::redfish_schema::{self as schema, ActionInfo, Collection, System};
use fencepost_core::device::PowerState;
use fencepost_core::identity::same_machine;
use reqwest::Url;
use serde_json::{Value, json};

use crate::texts;

const UUID: &str = "4c4c4544-0042-3510-8056-b7c04f565031";
const PASSWORD: &str = "hunter2";

pub fn resources() -> Vec<Vec<u8>> {
    let reset = json!({"target": "/reset", "ResetType@Redfish.AllowableValues": ["ForceOff"]});
    texts([
        json!({"PowerState": "Off", "UUID": UUID, "Actions": {"#ComputerSystem.Reset": reset}}),
        json!({"PowerState": "PoweringOff"}),
        json!({"Members": [{"@odata.id": "/redfish/v1/Systems/1"}]}),
        json!({"Parameters": [{"Name": "ResetType", "AllowableValues": ["On"]}]}),
        json!({"error": {"@Message.ExtendedInfo": [{"Message": "no"}]}}),
    ])
}

pub fn resource(body: &[u8]) -> bool {
    let system = schema::read::<System>(body);
    let state = system.as_ref().and_then(|system| system.state().ok());
    // A `Value` is the stricter reader of the fields that the driver skips.
    if let (Some(PowerState::Off), Ok(json)) = (state, serde_json::from_slice::<Value>(body)) {
        assert_eq!(json["PowerState"], "Off");
    }
    if let Some(uuid) = system.and_then(|system| system.uuid()) {
        assert!(uuid.len() <= 36 && uuid.bytes().all(|byte| byte.is_ascii_graphic()), "{uuid:?}");
        assert_eq!(same_machine(Some(&uuid), Some(UUID)), same_machine(Some(UUID), Some(&uuid)));
    }
    state.is_some()
        || schema::read::<Collection>(body).is_some_and(|systems| !systems.paths().is_empty())
        || schema::read::<ActionInfo>(body).is_some_and(|info| !info.reset_types().is_empty())
        || schema::error_message(body).is_some()
}

pub fn links() -> Vec<Vec<u8>> {
    texts(["/redfish/v1/Systems/1", "../1?a#b", "//bmc.example/", "https://BMC.example:443/redfish"])
}

pub fn link(bytes: &[u8]) -> bool {
    let base = Url::parse("https://bmc.example/redfish/v1/").expect("it is a URL");
    match schema::on_same_bmc(&base, &String::from_utf8_lossy(bytes)) {
        Ok(url) => assert!(url.as_str().starts_with("https://bmc.example/"), "{url}"),
        Err(fault) => {
            assert!(fault.message.len() <= 300 && !fault.message.contains(char::is_control), "{fault:?}");
            return false;
        }
    }
    true
}

pub fn outputs() -> Vec<Vec<u8>> {
    let noise = format!("2030-01-01 00:00:00,000 ERROR: {} -P {PASSWORD}\nPlease use '-h'", "é".repeat(100));
    texts(["Status: ON\n", "Status: OFF\r\nStatus: OFF\n", &format!("{noise}\nStatus: OFF")])
}

pub fn output(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let shown = redacted_tail(&text, [PASSWORD]);
    assert!(
        shown.len() <= 200 && !shown.contains(char::is_control) && !shown.contains(PASSWORD),
        "{shown:?}"
    );

    let [killed, on, failed, off] = [None, Some(0), Some(1), Some(2)].map(|code| power_state(code, &text));
    assert_eq!((killed, failed), (None, None));
    assert!(on != Some(PowerState::Off) && on.and(off).is_none());
    let says_on = text.lines().any(|line| line.starts_with("Status: ON"));
    assert!(off.is_none() || (text.contains("OFF") && !says_on), "{text:?}");
    on.or(off).is_some()
}
