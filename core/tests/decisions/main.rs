//! The decisions of a real [`Cluster`](fencepost_core::cluster::Cluster) and its incidents, in a small world
//! that owns time. The world itself fails any test in which a promise is broken.

mod world;

mod agentless;
mod answers;
mod arming;
mod budget;
mod changes;
mod control_plane;
mod crash_dump;
mod destroyed;
mod explanations;
mod false_off;
mod figures;
mod forecast;
mod found_off;
mod giving_back;
mod history;
mod identity;
mod incidents;
mod liveness;
mod maintenance;
mod observe;
mod operator;
mod parking;
mod power;
mod power_on;
mod quorum;
mod races;
mod reconnection;
mod records;
mod recovery;
mod repair;
mod reports;
mod requests;
mod revocation;
mod slow_bmc;
mod storage;
mod takeover;
mod verdicts;
mod votes;
mod watchdog;
mod workloads;
mod wrong_machine;
