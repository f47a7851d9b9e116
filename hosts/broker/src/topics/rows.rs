//! What topics keep in the store: the bodies of rows, and the keys of registers. Both are frozen.

use postroad_core::{Error, Node, Prepared, Reservation, Row, RowContents, RowTable};
use postroad_protocol::wire;
use serde::{Deserialize, Serialize};

use super::{SubscriptionOptions, unless_fatal};

/// How many exchanges most clients keep open at once.
const USUAL_EXCHANGES: usize = 20;

/// The body of a row of state. A row that holds a publication has its attributes too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum State<'r> {
    /// A persistent session. The row is written again as its client comes and goes.
    Session {
        number: u32,
        user: &'r str,
        name: &'r str,
        /// How long the session outlasts a connection, unless that is for ever.
        expiry_s: Option<u32>,
        is_connected: bool,
        /// No message from this number on has been sent to the client.
        sent_below: u64,
    },
    /// A subscription of a persistent session. One that is shared has the number of its group.
    Subscription { session: u32, filter: &'r str, options: SubscriptionOptions, group: Option<u32> },
    /// The will of a client that is connected, or whose will has yet to be published.
    Will { session: u32, delay_s: u32, time_to_live_ms: Option<u64>, payload: &'r [u8] },
    /// A publication that has been accepted, and that some sessions still lack.
    Spread { publisher: Option<u32>, payload: &'r [u8] },
    /// The last birth of a Sparkplug edge node or device.
    Birth { payload: &'r [u8] },
    /// The node has said that the Sparkplug host application of this id is online.
    PrimaryHost { id: &'r str },
}

/// What a register is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Register {
    /// A client's publication at QoS 2 has been accepted, and the client has not released it.
    Incoming { session: u32, packet_id: u16 },
    /// A client has been sent at QoS 2 the message whose number is the value, and has not completed that.
    Outgoing { session: u32, packet_id: u16 },
    /// The publication that is being spread has reached each queue whose number is below the value.
    Spread,
}

impl Register {
    fn key(self) -> u64 {
        let (kind, session, packet_id) = match self {
            Self::Incoming { session, packet_id } => (0, session, packet_id),
            Self::Outgoing { session, packet_id } => (1, session, packet_id),
            Self::Spread => (2, 0, 0),
        };
        u64::from(session) << 24 | kind << 16 | u64::from(packet_id)
    }

    pub fn from_key(key: u64) -> Option<Self> {
        let session = (key >> 24) as u32;
        let packet_id = key as u16;
        match (key >> 16) as u8 {
            0 => Some(Self::Incoming { session, packet_id }),
            1 => Some(Self::Outgoing { session, packet_id }),
            2 => Some(Self::Spread),
            _ => None,
        }
    }

    /// Stages the register's value, or with `None` its removal.
    pub fn set(self, node: &mut Node, value: Option<u64>) -> Result<(), Error> {
        node.retry(|node| node.set_register(self.key(), value))
    }

    /// Whether a session that has so many exchanges `open` may begin another. The last quarter of the
    /// registers is kept for sessions that have few, so that those which never finish theirs hold up
    /// no others.
    pub fn has_room(node: &Node, open: usize) -> bool {
        let (used, capacity) = node.register_usage();
        used + 1 < if open < USUAL_EXCHANGES { capacity } else { capacity - capacity / 4 }
    }
}

impl State<'_> {
    /// Stages the row, in room that has been reserved. `message` gives all of it but its body.
    pub fn add(&self, node: &mut Node, message: &Prepared) -> Result<Row, Error> {
        node.add_row(RowTable::State, &Prepared { body: &wire::encode(self), ..*message })
    }

    /// Stages the row, and in the same commit the removal of the one in `place`.
    pub fn replace(
        &self,
        node: &mut Node,
        attributes: &[u8],
        place: &mut Option<Row>,
    ) -> Result<(), Error> {
        let message = Prepared { attributes, body: &wire::encode(self), ..Prepared::default() };
        let mut wanted = Reservation::default();
        wanted.add(message.bytes());
        node.retry(|node| node.reserve_copies(&wanted))?;
        let row = node.add_row(RowTable::State, &message)?;
        remove(node, place.replace(row))
    }
}

/// Stages the removal of a row, if there is one.
pub(super) fn remove(node: &mut Node, row: Option<Row>) -> Result<(), Error> {
    row.map_or(Ok(()), |row| node.retry(|node| node.remove_row(row)))
}

/// Like [`remove`], for a row that a mount would find to be of no use anyway.
pub(super) fn tidy(node: &mut Node, row: Option<Row>) -> Result<(), Error> {
    unless_fatal(remove(node, row))
}

/// Reads a row into `buffer`. One that is damaged has been reported, and gives `None`.
pub(super) fn read<'b>(
    node: &mut Node,
    row: &mut Row,
    buffer: &'b mut Vec<u8>,
) -> Result<Option<RowContents<'b>>, Error> {
    buffer.resize(row.bytes(), 0);
    // Once the row has been found and checked, reading it again cannot have to wait.
    match node.retry(|node| node.read_row(row, buffer).map(drop)) {
        Err(Error::Gone) => Ok(None),
        found => found.and_then(|()| node.read_row(row, buffer)).map(Some),
    }
}

/// Gives `visit` each whole row of a table, oldest first.
pub(super) fn read_all(
    node: &mut Node,
    table: RowTable,
    mut visit: impl FnMut(&mut Node, Row, &RowContents) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = Vec::new();
    let mut last = None;
    while let Some(mut row) = node.retry(|node| node.next_row(table, last.as_ref()))? {
        if let Some(contents) = read(node, &mut row, &mut buffer)? {
            visit(node, row, &contents)?;
        }
        last = Some(row);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_register_is_known_again_by_its_key() {
        let [session, packet_id] = [u32::MAX, u32::MAX];
        let packet_id = packet_id as u16;
        for register in [
            Register::Incoming { session, packet_id },
            Register::Outgoing { session, packet_id },
            Register::Spread,
        ] {
            assert_eq!(Register::from_key(register.key()), Some(register));
        }
    }
}
