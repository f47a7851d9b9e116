//! The power supply of one machine's storage.

use std::cell::Cell;
use std::rc::Rc;

/// Fails in the middle of a chosen operation that changes the storage, and stays off.
#[derive(Clone, Default)]
pub struct Power(Rc<State>);

#[derive(Default)]
struct State {
    operations: Cell<u64>,
    fails_at: Cell<Option<u64>>,
    off: Cell<bool>,
}

/// What the power does during one operation.
#[derive(PartialEq, Eq)]
pub(crate) enum Supply {
    On,
    Failing,
    Off,
}

impl Power {
    /// Lets `operations` more succeed, and fails during the next.
    pub fn fail_after(&self, operations: u64) {
        self.0.fails_at.set(Some(self.operations() + operations));
    }

    /// How many operations have changed the storage.
    pub fn operations(&self) -> u64 {
        self.0.operations.get()
    }

    /// Whether it has failed.
    pub fn is_off(&self) -> bool {
        self.0.off.get()
    }

    /// Turns it on, with no failure to come.
    pub fn restore(&self) {
        self.0.off.set(false);
        self.0.fails_at.set(None);
    }

    pub(crate) fn draw(&self) -> Supply {
        if self.is_off() {
            return Supply::Off;
        }
        let operation = self.0.operations.replace(self.operations() + 1);
        self.0.off.set(self.0.fails_at.get() == Some(operation));
        if self.is_off() { Supply::Failing } else { Supply::On }
    }
}
