use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=fencepost");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let status = protox::compile(["fencepost/v1/status.proto"], ["."])?;
    fs::write(out.join("status.bin"), status.encode_to_vec())?;

    let all =
        protox::compile(["agent", "peer", "status"].map(|file| format!("fencepost/v1/{file}.proto")), ["."])?;
    // The generated client's `connect` constructor would clash with the method Intake.Connect.
    let builder = tonic_prost_build::configure().build_transport(false);
    let mut builder = builder.codec_path("crate::codec::Lean").btree_map(".");
    let examined = ["Examination", "Probe", "Overridden", "Device", "Obstacle", "Trigger", "StorageCover"];
    let listed =
        ["Overview", "Policy", "Node", "Forecast", "Finding", "Note", "Vote", "Incident", "Workload", "Step"];
    let advised = ["Advice", "ProfileResult", "NodeSilences", "Silence"];
    for message in listed.iter().chain(&examined).chain(&advised) {
        let json = r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#;
        builder = builder.message_attribute(format!(".fencepost.v1.{message}"), json);
    }
    let builder = builder.field_attribute(".fencepost.v1.Examination.node", "#[serde(skip)]");
    Ok(builder.compile_fds(all)?)
}
