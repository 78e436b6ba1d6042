//! Running other programs.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

#[allow(async_fn_in_trait, reason = "it has one implementation")]
pub trait CommandExt {
    /// Runs to the end and returns standard output. A failure carries what the program printed.
    async fn run(&mut self, deadline: Duration) -> Result<String> {
        self.run_with_input("", deadline).await
    }

    async fn run_with_input(&mut self, input: &str, deadline: Duration) -> Result<String>;

    /// For what takes minutes: runs to the end, with all of its output on standard error as it comes.
    async fn run_showing_output(&mut self, deadline: Duration) -> Result<()>;

    /// Appends all output to a file.
    fn log_to(&mut self, path: &Path) -> Result<&mut Self>;
}

impl CommandExt for Command {
    async fn run_with_input(&mut self, input: &str, deadline: Duration) -> Result<String> {
        let name = describe(self);
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = self.spawn().with_context(|| format!("starting `{name}`"))?;
        let mut stdin = child.stdin.take().context("no standard input")?;
        let feed = async move { stdin.write_all(input.as_bytes()).await };
        // A program that exits without reading its input says why through its exit status.
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(deadline, finish)
            .await
            .with_context(|| format!("`{name}` took more than {deadline:?}"))??;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{name}` failed ({}):\n{stderr}{stdout}", output.status);
        Ok(stdout)
    }

    async fn run_showing_output(&mut self, deadline: Duration) -> Result<()> {
        let name = describe(self);
        let finish = self.stdin(Stdio::null()).stdout(io::stderr()).kill_on_drop(true).status();
        let status = tokio::time::timeout(deadline, finish)
            .await
            .with_context(|| format!("`{name}` took more than {deadline:?}"))?
            .with_context(|| format!("starting `{name}`"))?;
        ensure!(status.success(), "`{name}` failed ({status}); its output is above");
        Ok(())
    }

    fn log_to(&mut self, path: &Path) -> Result<&mut Self> {
        let log = File::options().create(true).append(true).open(path);
        let log = log.with_context(|| format!("opening {}", path.display()))?;
        Ok(self.stdout(log.try_clone()?).stderr(log))
    }
}

fn describe(command: &Command) -> String {
    let command = command.as_std();
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// `--name=path`
pub fn flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}
