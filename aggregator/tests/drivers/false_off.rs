//! What each driver says of an Off that may not be one.

use fencepost_core::device::OffUncertainty;
use serde_json::json;

use crate::support::bmc::{Bmc, Quirk, RESET, SYSTEM, error};
use crate::support::{Device, fault, yes};

#[tokio::test]
async fn only_a_chassis_of_its_own_confirms_a_systems_off() {
    const CHASSIS: &str = "/redfish/v1/Chassis/1";
    let chassis = |state, systems: usize| {
        let systems = vec![json!({"@odata.id": SYSTEM}); systems];
        Quirk::Answer(200, json!({"PowerState": state, "Links": {"ComputerSystems": systems}}))
    };
    for (answer, uncertainty) in [
        (chassis(Some("Off"), 1), None),
        (chassis(Some("On"), 1), Some(OffUncertainty::ChassisOn)),
        (chassis(Some("PoweringOff"), 1), Some(OffUncertainty::ChassisOn)),
        (chassis(Some("On"), 4), Some(OffUncertainty::NoSecondSource)),
        (chassis(None, 1), Some(OffUncertainty::NoSecondSource)),
        (error(500, "Oops"), Some(OffUncertainty::NoSecondSource)),
    ] {
        let (bmc, switch) = Bmc::with_switch().await;
        let actions = json!({"#ComputerSystem.Reset": {"target": RESET}});
        let system =
            json!({"PowerState": "Off", "Actions": actions, "Links": {"Chassis": [{"@odata.id": CHASSIS}]}});
        bmc.quirk(SYSTEM, Quirk::Answer(200, system));
        bmc.quirk(CHASSIS, answer);
        bmc.quirk(RESET, error(500, "Oops"));
        assert_eq!(switch.read().await.unwrap().uncertainty, uncertainty);
        assert_eq!(switch.power_off(&yes).await.is_ok(), uncertainty.is_none(), "{uncertainty:?}");
    }
}

#[tokio::test]
async fn a_system_that_reads_off_is_sent_the_power_off_and_a_busy_bmc_has_not_taken_it() {
    let (bmc, switch) = Bmc::with_switch().await;
    bmc.firmware().power = "Off".into();
    assert_eq!(switch.read().await.unwrap().uncertainty, Some(OffUncertainty::NoSecondSource));
    switch.power_off(&yes).await.unwrap();
    assert_eq!(bmc.resets(), ["ForceOff"]);

    bmc.quirk(RESET, error(503, "Busy"));
    fault(switch.power_off(&yes).await, "ResetRefused");
}

#[tokio::test]
async fn an_agent_that_is_not_on_the_allow_list_is_believed_only_with_off_is_stopped() {
    for off_is_stopped in [None, Some(true)] {
        let saying = |say, code| {
            let mut device = Device::agent("fence_say", json!({"say": say, "code": code}));
            device.object.spec.agent.as_mut().unwrap().off_is_stopped = off_is_stopped;
            device.open().unwrap()
        };
        let uncertainty = saying("Status:+OFF", "2").read().await.unwrap().uncertainty;
        assert_eq!(uncertainty, off_is_stopped.is_none().then_some(OffUncertainty::MayBeSuspended));
        let skipped = saying("Success:+Already+OFF", "0").power_off(&yes).await;
        assert_eq!(
            skipped.err().map(|fault| fault.reason),
            off_is_stopped.is_none().then_some("NotSwitched")
        );
    }
}
