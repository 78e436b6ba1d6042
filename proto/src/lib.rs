//! What crosses a process boundary: the gRPC services, the custom resources, and the names that all sides share.

pub mod abridged;
pub mod admission;
pub mod client;
pub mod clock;
mod codec;
pub mod convert;
pub mod crd;
pub mod names;
pub mod objects;
pub mod peer;
pub mod watch;
pub mod web;

pub use fencepost_core as core;

#[allow(clippy::all, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("fencepost.v1");

    /// The status service's descriptors, for gRPC reflection.
    pub const STATUS_DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("status");
}
