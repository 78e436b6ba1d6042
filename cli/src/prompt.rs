//! Asking before something that cannot be taken back.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::timeout;

use crate::output::note;
use crate::text::printable;

/// After this, what the question said about the node is too old to act on.
const PERSON_DEADLINE: Duration = Duration::from_secs(300);
/// A script that means to answer has already done so.
const SCRIPT_DEADLINE: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 64;

/// Succeeds only on a yes.
pub async fn ask(question: &str) -> Result<()> {
    let is_person = io::stdin().is_terminal();
    write!(io::stderr(), "{} [y/N] ", printable(question))?;

    let mut answer = String::new();
    let mut input = BufReader::new(tokio::io::stdin().take(LONGEST_ANSWER));
    let deadline = if is_person { PERSON_DEADLINE } else { SCRIPT_DEADLINE };
    let answered = matches!(timeout(deadline, input.read_line(&mut answer)).await, Ok(Ok(1..)));
    if !(is_person && answered) {
        note("");
    }

    match answer.trim().to_ascii_lowercase().as_str() {
        _ if !answered => bail!("no answer, so nothing was done; pass --yes to go ahead without being asked"),
        "y" | "yes" => Ok(()),
        _ => bail!("the answer was not yes, so nothing was done"),
    }
}
