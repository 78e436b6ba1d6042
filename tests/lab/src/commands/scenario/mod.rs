//! `cargo lab scenario`

#[derive(clap::Args)]
pub struct Arguments {}

pub async fn run(_: Arguments) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
