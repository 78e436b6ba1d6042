//! MachineHealthChecks.
