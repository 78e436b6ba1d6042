//! Every decision that fencepost makes. Time and facts come in as values and actions go out as values:
//! nothing here reads a clock, opens a socket or awaits.

pub mod budget;
pub mod device;
pub mod ids;
pub mod incident;
pub mod policy;
pub mod proof;
pub mod report;
pub mod time;
pub mod timing;
pub mod verdict;
pub mod watchdog;
