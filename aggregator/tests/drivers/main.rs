//! The fence drivers, against real sockets, real programs and a real API server.

#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helpers as tests")]

mod agent_parameters;
mod agent_processes;
mod bmc_list;
mod cache;
mod false_off;
mod fleets;
mod ipmi;
mod metal3;
mod passing_faults;
mod platform_faults;
mod real_agents;
mod redfish;
mod redfish_tls;
mod saved_files;
mod support;
mod sushy;
