//! A spinner on standard error while something takes long. Only a terminal is shown it.

use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::timeout;

use crate::text::printable;

/// Work that ends sooner shows no spinner.
const FRAME: Duration = Duration::from_millis(250);

static SPINNERS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// It appears with its first message, and is cleared when it is dropped.
pub struct Spinner(ProgressBar);

impl Spinner {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(SPINNERS.add(ProgressBar::new_spinner().with_style(style)))
    }

    pub fn say(&self, what: &str) {
        self.0.set_message(printable(what));
        self.0.tick();
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        SPINNERS.remove(&self.0);
    }
}

pub async fn with_spinner<T>(what: &str, work: impl Future<Output = T>) -> T {
    let (spinner, mut work) = (Spinner::new(), std::pin::pin!(work));
    loop {
        match timeout(FRAME, &mut work).await {
            Ok(result) => return result,
            Err(_) => spinner.say(what),
        }
    }
}

/// Takes the spinners off the screen while something else is written there.
pub fn suspend_spinners<T>(write: impl FnOnce() -> T) -> T {
    SPINNERS.suspend(write)
}
