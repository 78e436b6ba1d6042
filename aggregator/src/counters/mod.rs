//! What this replica has counted since it started. `serve::metrics` shows it.

mod activity;
mod checks;

use self::activity::Activity;
pub use self::activity::VERDICTS;
use self::checks::CheckMetrics;
pub use self::checks::CheckSeries;

#[derive(Default)]
pub struct Counters {
    pub activity: Activity,
    pub checks: CheckMetrics,
}
