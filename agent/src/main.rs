use std::io::stderr;
use std::process::ExitCode;
use std::{env, panic, process};

use clap::Parser;
use fencepost_agent::config::Config;
use tracing_subscriber::EnvFilter;

/// kube logs every failed request; the agent says once that the API is away. `RUST_LOG` can undo this.
const QUIET_KUBE: &str = "kube_client=off";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let config = Config::parse();
    let wanted = env::var(EnvFilter::DEFAULT_ENV).ok().filter(|wanted| !wanted.is_empty());
    let filter = EnvFilter::new(format!("{QUIET_KUBE},{}", wanted.as_deref().unwrap_or("info")));
    let log = config.log_format;
    log.start(filter, stderr);

    // An agent that has lost a task would go on reporting what it no longer knows.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print_panic(info);
        process::exit(101);
    }));

    log.finish(fencepost_agent::run(config).await)
}
