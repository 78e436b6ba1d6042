//! Where reports come in over gRPC.

mod auth;
pub mod grpc;
mod listener;
mod pass;
mod reviews;
mod session;
mod stream_limit;
mod tls;

pub use self::auth::Agent;
pub use self::session::{Directives, Session};
