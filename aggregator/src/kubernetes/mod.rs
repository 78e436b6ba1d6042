//! Talking to the API server, and reading the objects that Kubernetes defines.

pub mod api;
pub mod events;
pub mod marks;
pub mod optional;
pub mod pods;
pub mod restricted;
pub mod trimmed;
