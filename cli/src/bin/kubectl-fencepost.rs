//! Lets `cargo install`, which makes no links, install the kubectl plugin. It execs the `fencepost` beside it.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let beside = env::current_exe().map(|own| own.with_file_name("fencepost"));
    let program = beside.ok().filter(|path| path.is_file()).unwrap_or_else(|| PathBuf::from("fencepost"));
    let error = Command::new(program).arg0("kubectl-fencepost").args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run fencepost: {error}; put it beside kubectl-fencepost, or on the PATH");
    ExitCode::FAILURE
}
