//! VMs and databases, for the controllers that look after them.

mod certificates;
mod database;
mod inserter;
mod layout;
mod vms;
mod webhook;

use anyhow::Result;

pub use self::certificates::Certificates;
pub use self::database::Database;
pub use self::inserter::Inserter;
pub use self::layout::{API_LOGIN, Layout};
pub use self::vms::{SCHEMALESS_VMI_CRD, Vms};
pub use self::webhook::Webhook;
use crate::lab::Lab;
use crate::namespace::Network;

impl Lab {
    /// The switch's own network, from which every pod can be reached.
    async fn switch_network(&self) -> Result<Network> {
        Network::open(&self.network("bmc").await?)
    }
}
