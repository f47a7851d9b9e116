//! The node's `Lqs` files.

use super::layer::QueueFiles;
use crate::ids::QueueId;
use crate::queue::Catalogue;
use crate::queue::lqs::Lqs;
use crate::store::{Recovered, Store};

impl QueueFiles for Lqs {
    fn read_all(&mut self, catalogue: &mut Catalogue, store: &mut Store, recovered: &Recovered) {
        self.read(catalogue, store, recovered.is_log_whole);
    }

    fn write_changed(&self, catalogue: &mut Catalogue, store: &mut Store) {
        self.write(catalogue, store);
    }

    fn take_edited(&mut self, catalogue: &mut Catalogue) -> Option<QueueId> {
        self.next_edited(catalogue)
    }
}
