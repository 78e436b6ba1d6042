use std::io::{IsTerminal, stderr};
use std::{env, panic, process};

use clap::Parser;
use fencepost_agent::config::Config;
use tracing_subscriber::EnvFilter;

/// kube logs every failed request; the agent says once that the API is away. `RUST_LOG` can undo this.
const QUIET_KUBE: &str = "kube_client=off";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let config = Config::parse();
    let wanted = env::var(EnvFilter::DEFAULT_ENV).ok().filter(|wanted| !wanted.is_empty());
    let filter = EnvFilter::new(format!("{QUIET_KUBE},{}", wanted.as_deref().unwrap_or("info")));
    let log = tracing_subscriber::fmt().with_env_filter(filter);
    log.with_writer(stderr).with_ansi(stderr().is_terminal()).init();

    // An agent that has lost a task would go on reporting what it no longer knows.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print_panic(info);
        process::exit(101);
    }));

    fencepost_agent::run(config).await
}
