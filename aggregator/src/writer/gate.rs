//! The readiness gate's one write.
