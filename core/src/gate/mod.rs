//! The readiness gate.
