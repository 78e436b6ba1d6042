//! A headless Chromium, driven over WebDriver, and the `fencepost ui` that it looks at.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::tools;
use crate::wait::eventually;

/// This only ends a run that has failed.
const DEADLINE: Duration = Duration::from_secs(120);
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Chromium exits when this closes, so it never outlives its driver.
    "--remote-debugging-pipe",
];

/// A running `fencepost ui`, which ends when this is dropped.
pub struct Ui {
    pub url: String,
    _process: Child,
}

impl Ui {
    /// `fencepost` is the command with no arguments, or with global ones.
    pub async fn start(mut fencepost: Command, options: &[&str]) -> Result<Self> {
        let (_process, rest) = spawn_until(fencepost.arg("ui").args(options), "http://").await?;
        Ok(Self { url: format!("http://{rest}"), _process })
    }
}

/// One window, which ends when this is dropped.
pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Child,
    _files: TempDir,
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let files = tempfile::tempdir()?;
        let mut driver = Command::new(tools::chromedriver().await?);
        driver.arg("--port=0").env("HOME", files.path()).env("TMPDIR", files.path());
        let (_driver, port) = spawn_until(&mut driver, "started successfully on port ").await?;

        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().timeout(DEADLINE).build()?;
        let session = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let mut browser = Self { http, session, _driver, _files: files };
        // Chromium refuses to start its sandbox as root.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.into_iter().chain(as_root).collect();
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}})).await?;
        browser.session += &format!("/{}", made["sessionId"].as_str().context("the driver made no session")?);
        Ok(browser)
    }

    /// A browser that is only dropped may leave files behind.
    pub async fn close(self) -> Result<()> {
        self.http.delete(&self.session).send().await?;
        Ok(())
    }

    pub async fn visit(&self, url: &str) -> Result<()> {
        self.call("/url", json!({"url": url})).await.map(drop)
    }

    /// The value of a JavaScript expression in the page, or what it promises.
    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// What the first match of a CSS selector reads, with single spaces between its words.
    pub async fn text(&self, selector: &str) -> Result<String> {
        let text = self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector))).await?;
        let text = text.as_str().with_context(|| format!("the page has no {selector}"))?;
        Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub async fn wait_for(&self, selector: &str, words: &str) -> Result<()> {
        eventually(&format!("{selector} to show {words:?}"), DEADLINE, || async {
            let text = self.text(selector).await?;
            ensure!(text.contains(words), "it shows {text:?}");
            Ok(())
        })
        .await
    }

    /// Presses each key in turn. `\t` is Tab, and `\n` is Enter.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let keys = keys.replace('\t', "\u{e004}").replace('\n', "\u{e007}");
        let stroke = |key| ["keyDown", "keyUp"].map(|motion| json!({"type": motion, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let actions = json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]});
        self.call("/actions", actions).await.map(drop)
    }

    /// The console's messages since the last call, those about the Content-Security-Policy among them.
    pub async fn console(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.call("/se/log", json!({"type": "browser"})).await?)?)
    }

    /// The whole page as a PNG, `width` CSS pixels wide, in the colour scheme `light` or `dark`.
    pub async fn screenshot(&self, width: u32, scheme: &str) -> Result<Vec<u8>> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await?;
        self.resize(width, 4000).await?;
        self.resize(width, serde_json::from_value(self.evaluate("document.body.offsetHeight + 1").await?)?)
            .await?;
        let picture = self.devtools("Page.captureScreenshot", json!({})).await?;
        Ok(BASE64_STANDARD.decode(picture["data"].as_str().context("the browser took no picture")?)?)
    }

    /// In CSS pixels.
    pub async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await.map(drop)
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    async fn call(&self, path: &str, request: Value) -> Result<Value> {
        let response = self.http.post(format!("{}{path}", self.session)).json(&request).send().await?;
        let succeeded = response.status().is_success();
        let value = response.json::<Value>().await?["value"].take();
        ensure!(succeeded, "the browser answered {path} with {}", value["message"]);
        Ok(value)
    }
}

/// Starts a program, waits for it to print `marker`, and returns the rest of that line.
async fn spawn_until(command: &mut Command, marker: &str) -> Result<(Child, String)> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(child.stdout.as_mut().context("no standard output")?).lines();
    while let Some(line) = timeout(DEADLINE, lines.next_line()).await?? {
        if let Some((_, rest)) = line.split_once(marker) {
            return Ok((child, rest.to_owned()));
        }
    }
    bail!("{:?} ended before it was ready", command.as_std().get_program())
}
