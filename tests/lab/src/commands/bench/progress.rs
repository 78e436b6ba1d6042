//! A bar on standard error, which is cleared when it is dropped. Where that is no terminal, each step is a line.

use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed:>4} {wide_msg}");
        Self(ProgressBar::new(steps as u64).with_style(style.expect("the template is valid")))
    }

    pub fn step(&self, done: String) {
        self.0.inc(1);
        if self.0.is_hidden() {
            let (position, length) = (self.0.position(), self.0.length().unwrap_or_default());
            eprintln!("lab: {position}/{length} after {} s: {done}", self.0.elapsed().as_secs());
        }
        self.0.set_message(done);
    }

    /// A line that stays.
    pub fn note(&self, line: String) {
        self.0.suspend(|| eprintln!("lab: {line}"));
    }
}
