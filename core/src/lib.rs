//! Every decision that fencepost makes. Time and facts come in as values and actions go out as values:
//! nothing here reads a clock, opens a socket or awaits.
//!
//! Reports and Nodes go into a [`cluster::Cluster`], which turns [`vote`]s into [`verdict`]s and keeps the
//! [`budget`]. An [`incident::IncidentState`] reads the cluster and says what to store and do next for one sick node.
//! A [`forecast::Forecast`] asks the same rules what would happen if a node died now.

pub mod aging;
pub mod budget;
pub mod cluster;
pub mod connection_limit;
pub mod device;
pub mod election;
pub mod fence_agent;
pub mod forecast;
pub mod gate;
pub mod history;
pub mod identity;
pub mod ids;
pub mod incident;
pub mod leases;
pub mod liveness;
pub mod machine;
pub mod node;
pub mod observers;
pub mod pod;
pub mod policy;
pub mod probing;
pub mod proof;
pub mod repair;
pub mod report;
pub mod room;
pub mod storage;
pub mod time;
pub mod timing;
pub mod verdict;
pub mod vote;
pub mod watchdog;
pub mod workloads;
