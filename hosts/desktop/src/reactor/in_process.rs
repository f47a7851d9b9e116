//! The in-process transport. A gateway or a bridge on another thread is a native client through a
//! pipe, so it gets the same durability, limits and permissions as any client.

use std::cell::RefCell;
use std::task::{Context, Poll};

use postroad_client::{Client, Error};
use tokio::io::DuplexStream;
use tokio::sync::mpsc;

use super::Origin;

/// The most that a pipe holds in each direction.
const PIPE_BYTES: usize = 64 * 1024;

/// The end that gateways and bridges connect through.
#[derive(Clone)]
pub(crate) struct InProcessConnector(mpsc::UnboundedSender<(DuplexStream, Origin)>);

/// The node's end.
pub(crate) struct InProcessListener(RefCell<mpsc::UnboundedReceiver<(DuplexStream, Origin)>>);

pub(crate) fn in_process_transport() -> (InProcessConnector, InProcessListener) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (InProcessConnector(sender), InProcessListener(RefCell::new(receiver)))
}

impl InProcessConnector {
    /// Connects on behalf of whoever is at `origin`.
    pub async fn connect(&self, origin: &Origin, token: Option<String>) -> Result<Client, Error> {
        let (client_end, node_end) = tokio::io::duplex(PIPE_BYTES);
        // If the node has stopped, its end is dropped, and the client says so.
        let _ = self.0.send((node_end, origin.clone()));
        Client::in_process(client_end, token).await
    }
}

impl InProcessListener {
    pub fn poll_accept(&self, task: &mut Context) -> Poll<(DuplexStream, Origin)> {
        match self.0.borrow_mut().poll_recv(task) {
            Poll::Ready(Some(connection)) => Poll::Ready(connection),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }
}
