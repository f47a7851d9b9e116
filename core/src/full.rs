//! State that only a build with the `full` feature has.

use core::ops::{Deref, DerefMut};

/// Whether the `full` feature is on. What it guards is checked by the compiler either way, and left
/// out of a device's image.
pub(crate) const FULL: bool = cfg!(feature = "full");

/// A `T` if [`FULL`], and otherwise nothing, in no space. Use it only behind that test.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Full<T>([T; FULL as usize]);

impl<T> Full<T> {
    #[inline(always)]
    pub fn new(make: impl FnOnce() -> T) -> Self {
        #[cfg(feature = "full")]
        return Self([make()]);
        #[cfg(not(feature = "full"))]
        return (drop(make), Self([])).1;
    }
}

impl<T: Default> Default for Full<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T> Deref for Full<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.first().expect("the `full` feature is on")
    }
}

impl<T> DerefMut for Full<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0.first_mut().expect("the `full` feature is on")
    }
}
