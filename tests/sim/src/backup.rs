//! Backing a machine up, and restoring it.

use postroad_core::Error;

#[cfg(feature = "history")]
use crate::Database;
use crate::{Hardware, Machine};

/// All that a machine stores.
pub struct Backup {
    hardware: Hardware,
    restore_id: Option<u64>,
    #[cfg(feature = "history")]
    database: Option<Database>,
}

impl Machine {
    /// Copies the store and the database of a running machine.
    pub fn back_up(&mut self) -> Result<Backup, Error> {
        self.with(|node| node.checkpoint())?;
        Ok(Backup {
            hardware: self.hardware.copy(),
            restore_id: self.config.restore_id,
            #[cfg(feature = "history")]
            database: self.database.clone(),
        })
    }

    /// Cuts the power, and puts a copy of a backup in place of all that the machine stores. With a
    /// `restore_id` the next start knows of the restore, and without it the folder was only copied
    /// back. Returns what was replaced.
    pub fn restore(&mut self, backup: &Backup, restore_id: Option<u64>) -> Backup {
        self.exchange(Backup {
            hardware: backup.hardware.copy(),
            restore_id: restore_id.or(backup.restore_id),
            #[cfg(feature = "history")]
            database: backup.database.clone(),
        })
    }

    /// Cuts the power, and exchanges all that the machine stores for `other`.
    pub fn exchange(&mut self, other: Backup) -> Backup {
        use std::mem::replace;
        self.cut_power();
        Backup {
            hardware: replace(&mut self.hardware, other.hardware),
            restore_id: replace(&mut self.config.restore_id, other.restore_id),
            #[cfg(feature = "history")]
            database: replace(&mut self.database, other.database),
        }
    }
}
