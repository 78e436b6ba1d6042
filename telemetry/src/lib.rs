//! The logging and the metrics that the agent and the aggregator share.

mod logs;
mod page;
mod tally;

pub use logs::LogFormat;
pub use page::Page;
pub use tally::{Tally, show, show_version};
