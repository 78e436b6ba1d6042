//! Opening the page in the person's browser.

use std::env;
use std::io::{self, Write};
use std::process::Stdio;

use tempfile::{Builder, NamedTempFile};
use tokio::process::Command;

use crate::output::note;

/// Every user can read a program's arguments. So the browser is given a file that only its owner can read, and
/// that leads on to `url`. The file is deleted when it is dropped.
pub fn open(url: &str) -> Option<NamedTempFile> {
    let program = program()?;
    let say =
        |error: &_| note(format!("Cannot write a temporary file ({error}). Open the address yourself."));
    let page = start_page(url).inspect_err(say).ok()?;
    let mut browser = Command::new(&program);
    browser.arg(page.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C is for this command, and must not close the person's browser.
    #[cfg(unix)]
    browser.process_group(0);
    tokio::spawn(async move {
        if !browser.status().await.is_ok_and(|status| status.success()) {
            note(format!("`{program}` did not open the page. Open the address yourself."));
        }
    });
    Some(page)
}

fn program() -> Option<String> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    variable("BROWSER").or_else(|| match env::consts::OS {
        "macos" => Some("open".to_owned()),
        _ => variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned()),
    })
}

fn start_page(url: &str) -> io::Result<NamedTempFile> {
    let mut page = Builder::new().prefix("fencepost-").suffix(".html").tempfile()?;
    writeln!(
        page,
        r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open fencepost</a>"#
    )?;
    Ok(page)
}
