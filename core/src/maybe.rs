//! An optional value for the rows of tables that start as zeros.

/// An `Option` whose absence is all zeros, which Rust does not promise of `Option` itself. A table
/// that starts as zeros takes none of a server's memory until its rows are used.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable), zeroable(bound = ""))]
#[repr(u8)]
pub(crate) enum Maybe<T> {
    #[default]
    Absent = 0,
    Present(T),
}

impl<T> Maybe<T> {
    pub fn get(self) -> Option<T> {
        match self {
            Self::Absent => None,
            Self::Present(value) => Some(value),
        }
    }
}
