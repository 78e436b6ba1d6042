//! What a witness keeps on its host. A copy of its directory stands for what a loss of power leaves.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use fencepost_agent::Agent;
use fencepost_proto::peer::Key;
use fencepost_proto::v1;
use prost::Message;
use tempfile::{TempDir, tempdir};

use crate::peers::{KEY, post, warding};
use crate::{serving_agent, until};

struct Host {
    agent: Arc<Agent>,
    port: u16,
    disk: TempDir,
}

impl Host {
    fn start(disk: TempDir) -> Self {
        let (agent, port) = serving_agent();
        agent.persist_wards_in(disk.path().into()).unwrap();
        Self { agent, port, disk }
    }

    /// One whose file says that it may grant.
    async fn granting() -> Self {
        let host = Self::start(tempdir().unwrap());
        host.agent.assign(&warding(1, None));
        until("it grants", async || host.grants(1).await).await;
        until("a successor would grant at once", async || host.rebooted().grants(1).await).await;
        host
    }

    fn path(&self) -> &Path {
        self.disk.path()
    }

    fn rebooted(&self) -> Self {
        let disk = tempdir().unwrap();
        let _ = fs::copy(self.path().join("wards"), disk.path().join("wards"));
        Self::start(disk)
    }

    async fn grants(&self, asked_at: u64) -> bool {
        let request = Key::new(&KEY).unwrap().request(&"node".into(), 1, asked_at);
        post(self.port, request.encode_to_vec()).await.status() == 200
    }

    async fn promises(&self) {
        self.agent.assign(&warding(2, Some(9)));
        until("the promise is reported", async || !self.agent.report().promises.is_empty()).await;
    }
}

#[tokio::test]
async fn a_witness_grants_after_a_reboot_with_no_leader_unless_it_has_reported_a_promise() {
    let host = Host::granting().await;
    host.promises().await;
    assert!(!host.rebooted().grants(2).await);
}

#[tokio::test]
async fn a_witness_that_cannot_write_removes_its_file_before_it_promises() {
    let host = Host::granting().await;
    // Permissions do not stop root.
    fs::create_dir(host.path().join("wards.new")).unwrap();
    host.promises().await;
    assert!(!host.path().join("wards").exists());
}

#[tokio::test]
async fn a_witness_that_cannot_even_remove_its_file_promises_only_once_it_can() {
    let disk = tempdir().unwrap();
    fs::create_dir(disk.path().join("wards")).unwrap();
    let host = Host::start(disk);
    host.agent.assign(&warding(1, None));
    until("it grants", async || host.grants(1).await).await;
    host.agent.assign(&warding(2, Some(9)));
    assert_eq!(host.agent.report().promises, []);

    fs::remove_dir(host.path().join("wards")).unwrap();
    host.promises().await;
}

#[tokio::test]
async fn no_file_is_left_once_every_ward_is_disarmed() {
    let host = Host::granting().await;
    let wards = warding(2, None).wards.into_iter().map(|ward| v1::Ward { disarmed: true, ..ward }).collect();
    host.agent.assign(&v1::Assignment { wards, ..warding(2, None) });
    until("the directory is empty", async || fs::read_dir(host.path()).unwrap().next().is_none()).await;
    assert!(host.grants(2).await, "its holder may not have closed the device yet");
}
