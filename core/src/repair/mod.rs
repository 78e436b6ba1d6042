//! Repair triggers and steps.
