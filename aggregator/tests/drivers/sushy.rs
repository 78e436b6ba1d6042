//! The Redfish driver against an independent implementation: OpenStack's emulator.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use fencepost_lab::{eventually, tools};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::support::bmc::UUID;
use crate::support::certificates::Identity;
use crate::support::{Device, PASSWORD, PATIENCE, USERNAME, fault, goes_off_and_on};

#[tokio::test]
async fn sushy_tools_is_switched_over_tls_and_rejects_a_wrong_password() -> Result<()> {
    let (folder, identity) = (tempfile::tempdir()?, Identity::self_signed("sushy"));
    let (_emulator, url) = start(folder.path(), &identity).await?;
    let device = Device::redfish_with(&url, json!({"certSHA256": identity.fingerprint()}));

    let switch = device.open()?;
    assert_eq!(switch.read().await?.uuid.as_deref(), Some(UUID));
    goes_off_and_on(&switch).await;

    fault(device.secret("password", "wrong").state().await, "LoginRejected");
    fault(Device::redfish(&url).state().await, "CertificateRejected");
    Ok(())
}

async fn start(folder: &Path, identity: &Identity) -> Result<(Child, String)> {
    let config = format!(
        r#"
import bcrypt
with open("users", "w") as users:
    users.write("{USERNAME}:" + bcrypt.hashpw(b"{PASSWORD}", bcrypt.gensalt(4)).decode())
SUSHY_EMULATOR_AUTH_FILE = "users"
SUSHY_EMULATOR_STATE_DIR = "state"
SUSHY_EMULATOR_LISTEN_IP = "127.0.0.1"
SUSHY_EMULATOR_LISTEN_PORT = 0
SUSHY_EMULATOR_SSL_CERT = SUSHY_EMULATOR_SSL_KEY = "identity.pem"
SUSHY_EMULATOR_FAKE_SYSTEMS = [{{"uuid": "{UUID}", "name": "n1", "power_state": "On", "nics": []}}]
"#
    );
    fs::write(folder.join("config.py"), config)?;
    fs::write(folder.join("identity.pem"), identity.pem() + &identity.key.serialize_pem())?;

    let log = File::create(folder.join("log"))?;
    let mut command = Command::new(tools::sushy_emulator().await?);
    command.args(["--fake", "--config"]).arg(folder.join("config.py")).current_dir(folder);
    command.env("TMPDIR", folder).stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
    let emulator = command.spawn()?;

    let url = eventually("sushy-emulator to listen", PATIENCE, || async {
        let log = fs::read_to_string(folder.join("log"))?;
        let url = log.split_once("Running on ").and_then(|(_, rest)| rest.split_once('\n'));
        Ok(url.with_context(|| log.clone())?.0.to_owned())
    });
    Ok((emulator, url.await?))
}
