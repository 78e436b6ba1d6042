//! Fence drivers.
