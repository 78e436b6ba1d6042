use std::io::stdout;
use std::process::ExitCode;

use clap::Parser;
use fencepost_aggregator::Config;
use mimalloc::MiMalloc;
use tracing_subscriber::EnvFilter;

/// Most of each connection's buffers is never written. The C library packs them between small objects, which makes
/// those pages resident all the same.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let config = Config::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let log = config.log_format;
    log.start(filter, stdout);
    log.finish(fencepost_aggregator::run(config).await)
}
