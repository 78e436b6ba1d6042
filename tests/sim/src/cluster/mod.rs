//! What fencepost runs on: machines, their power, the network, and Kubernetes.

pub mod api;
pub mod illness;
pub mod kubernetes;
pub mod machine;
pub mod network;
pub mod power;
