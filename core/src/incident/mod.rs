//! One sick node's way from detection to recovery, as a stored state machine.

mod record;

pub use record::*;
