//! End-to-end tests. They run in labs, and judge by the shared disk and by what the machines went through.

mod armed;
mod asymmetry;
mod budget;
mod configmaps;
mod devices;
mod failover;
mod false_alarms;
mod gate;
mod kubevirt;
mod leader;
mod machine_health;
mod maintenance;
mod manual;
mod methods;
mod monitoring;
mod no_proof;
mod observe;
mod operator;
mod patroni;
mod repair;
mod reports;
mod security;
mod status;
mod support;
mod validation;
mod watchdog;
