//! Registers: numbers that the host keeps durably, such as the state of MQTT's exchanges.
//!
//! A register is in the log and the checkpoints, and in no message file. So it can change while the
//! store is full, which is when subscribers most need to go on.

use crate::format::register::{Register, RegisterRecord};
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

impl Keyed for Register {
    type Key = u64;
    const LIMIT: Limit = Limit::Registers;

    fn key(&self) -> u64 {
        self.key
    }
}

pub(crate) struct Registers<'a>(Table<'a, Register>);

impl<'a> Registers<'a> {
    pub fn new(rows: &'a mut [Register]) -> Self {
        Self(Table::new(rows))
    }

    /// Each key and its value, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|register| (register.key, register.value))
    }

    /// How many registers are in use, and how many there can be.
    pub fn usage(&self) -> (usize, usize) {
        (self.0.len(), self.0.capacity())
    }

    pub fn stage(&mut self, store: &mut Store, record: RegisterRecord) -> Result<(), Error> {
        store.reserve(OPERATION_BYTES)?;
        self.apply(&record)?;
        store.log(&record);
        Ok(())
    }

    pub(super) fn apply(&mut self, record: &RegisterRecord) -> Result<(), Error> {
        match *record {
            RegisterRecord::Set(register) => self.0.put(register)?,
            RegisterRecord::Cleared { key } => self.0.remove(key),
        }
        Ok(())
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.0.iter().try_for_each(|register| snapshot.put(&RegisterRecord::Set(*register)))
    }
}
