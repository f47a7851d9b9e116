//! Asking what has become of a message.

use postroad_protocol::Command;

use crate::{Client, Error, MessageId, TrackingInfo};

impl Client {
    /// Says for each destination of a message whether it waits, has arrived, was received or has
    /// failed. The node has a record of what it has sent to many, or with
    /// [`SendOptions::track`](crate::SendOptions::track). Any other message is found only while it is
    /// in the node's own queues, and is otherwise [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub async fn track(&mut self, id: MessageId) -> Result<TrackingInfo, Error> {
        self.command(Command::Track { id }, true).await
    }
}
