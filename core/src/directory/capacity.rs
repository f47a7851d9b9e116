//! Going on after a step that a full table or a peer's bad data has stopped.

use crate::{Argument, Encoding, Error};

/// Whether the directory's tables hold all that this node has been sent.
#[derive(Default)]
pub(super) struct Capacity {
    is_exceeded: bool,
}

impl Capacity {
    /// Whether some table has had no room, and no page of changes has been stored since.
    pub fn is_exceeded(&self) -> bool {
        self.is_exceeded
    }

    /// Notes that a whole page of changes was stored, so there is room again.
    pub fn note_room(&mut self) {
        self.is_exceeded = false;
    }

    /// Takes the errors that cost only the step that had them, and passes on any other. A hello or
    /// a timer makes up for such a step, as for a lost message.
    pub fn tolerate(&mut self, result: Result<(), Error>) -> Result<(), Error> {
        match result {
            // A full table shows in the status.
            Err(Error::Limit(_)) => self.is_exceeded = true,
            // Another node wrote a claim or an object that this node cannot store or change.
            Err(
                Error::Malformed(Encoding::Directory)
                | Error::Invalid(Argument::Object)
                | Error::TooLarge,
            ) => {}
            // An operator has removed the peer that the step was about.
            Err(Error::UnknownNode) => {}
            result => return result,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limit;

    #[test]
    fn a_full_table_shows_until_a_page_is_stored() {
        let mut capacity = Capacity::default();
        assert_eq!(capacity.tolerate(Err(Error::Limit(Limit::Objects))), Ok(()));
        assert_eq!(capacity.tolerate(Ok(())), Ok(()));
        assert!(capacity.is_exceeded());
        capacity.note_room();
        assert!(!capacity.is_exceeded());
    }

    #[test]
    fn bad_data_from_a_peer_is_passed_over_and_a_fault_of_this_node_is_not() {
        let mut capacity = Capacity::default();
        assert_eq!(capacity.tolerate(Err(Error::Malformed(Encoding::Directory))), Ok(()));
        for error in [Error::Busy, Error::Storage, Error::Invalid(Argument::Partition)] {
            assert_eq!(capacity.tolerate(Err(error)), Err(error));
        }
        assert!(!capacity.is_exceeded());
    }
}
