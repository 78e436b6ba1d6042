//! End-to-end tests. Each starts a lab of its own.

mod validation;
