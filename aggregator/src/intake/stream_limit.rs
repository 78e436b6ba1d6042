//! How many streams a node may have open.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// An agent needs one. The rest are for streams that broke without being closed.
const PER_NODE: usize = 4;

/// For each node, oldest first. Dropping a sender ends its stream.
type Streams = BTreeMap<String, VecDeque<oneshot::Sender<()>>>;

#[derive(Clone, Default)]
pub struct StreamLimiter(Arc<Mutex<Streams>>);

pub struct StreamPermit {
    stream_limit: StreamLimiter,
    node: String,
    replaced: oneshot::Receiver<()>,
}

impl StreamLimiter {
    /// If the node is at its limit, this ends its oldest stream.
    pub fn acquire(&self, node: &str) -> StreamPermit {
        let (keep, replaced) = oneshot::channel();
        let mut nodes = self.0.lock();
        let streams = nodes.entry(node.to_owned()).or_default();
        if streams.len() >= PER_NODE {
            streams.pop_front();
        }
        streams.push_back(keep);
        StreamPermit { stream_limit: self.clone(), node: node.to_owned(), replaced }
    }
}

impl StreamPermit {
    /// Waits until a newer stream of the node has replaced this one.
    pub async fn replaced(&mut self) {
        let _ = (&mut self.replaced).await;
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.replaced.close();
        let mut nodes = self.stream_limit.0.lock();
        let Some(streams) = nodes.get_mut(&self.node) else { return };
        streams.retain(|stream| !stream.is_closed());
        if streams.is_empty() {
            nodes.remove(&self.node);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_fifth_stream_ends_the_oldest_of_its_own_node() {
        let stream_limit = StreamLimiter::default();
        let mut permits = ["n2", "n1", "n1", "n1", "n1", "n1"].map(|node| stream_limit.acquire(node));
        let ended = permits.each_mut().map(|permit| permit.replaced().now_or_never().is_some());
        assert_eq!(ended, [false, true, false, false, false, false]);
        drop(permits);
        assert!(stream_limit.0.lock().is_empty());
    }
}
