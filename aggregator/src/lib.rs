//! The aggregator.

pub mod drivers;
