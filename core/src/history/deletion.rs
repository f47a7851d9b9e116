//! Deleting samples, here and at every destination.
//!
//! A deletion has a version on its source's scale. A database keeps it, and takes no sample of its
//! points and times whose version is no higher. So it may come in any order, or twice, as a write may.

use super::{Extent, PATTERN_BYTES_MAX};
use crate::format::history::{Head, kind};
use crate::{Argument, Error, NodeName};

/// Which samples are deleted.
#[derive(Clone, Copy, Debug)]
pub struct Deletion<'d> {
    /// The node that recorded the samples, unless that is this one.
    pub source: Option<&'d NodeName>,
    /// Their points: `*` is any text, and `?` any character.
    pub pattern: &'d str,
    /// The first of their times.
    pub from: i64,
    /// The last of their times.
    pub to: i64,
    /// The highest of their versions. A new deletion of this node's own samples takes the next.
    pub version: u64,
}

impl Deletion<'_> {
    pub(super) fn head(&self) -> Result<Head<'_>, Error> {
        if !(1..=PATTERN_BYTES_MAX).contains(&self.pattern.len()) || self.from > self.to {
            return Err(Error::Invalid(Argument::Sample));
        }
        Ok(Head {
            kind: kind::DELETE,
            extent: Extent { from: self.from, to: self.to, samples: 1 },
            version: self.version,
            source: self.source.map_or("", NodeName::as_str),
            ..Head::default()
        })
    }
}
