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
    // Or the garbage of thousands of handshakes stays resident, and new buffers are placed in it.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let config = Config::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let log = config.log_format;
    log.start(filter, stdout);
    log.finish(fencepost_aggregator::run(config).await)
}
