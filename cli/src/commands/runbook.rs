//! `fencepost runbook`

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use crate::output::Format;
use crate::runbooks::{self, without_links};

#[derive(Args)]
pub struct Runbook {
    /// An alert's name, or the reason for which an incident is blocked [default: print them all]
    #[arg(value_name = "ALERT|REASON")]
    key: Option<String>,
}

impl Runbook {
    pub fn run(self, format: Format) -> Result<()> {
        let object = |it: &runbooks::Runbook| json!({"alert": it.alert, "text": without_links(it.text)});
        let Some(key) = self.key else {
            let all: Vec<_> = runbooks::all().map(|it| object(&it)).collect();
            return format.print(&all, || without_links(runbooks::PAGE));
        };
        let found = runbooks::find(&key).with_context(|| {
            format!("no runbook is about {key:?}; `fencepost runbook` prints them all, and `fencepost explain NODE` says what a node waits for")
        })?;
        format.print(&object(&found), || format!("{}\n\n{}", found.alert, without_links(found.text)))
    }
}
