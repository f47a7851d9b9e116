//! What a history message means to a database.

use super::{Batch, Cause, Extent, PATTERN_BYTES_MAX};
use crate::format::history::{Head, RESET_BOOT, kind};
use crate::{Encoding, Error, NodeName};

/// A message from [`Node::next_history`](crate::Node::next_history). An entry may come more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Entry<'b> {
    /// The samples are in the batch. Each replaces one of the same source, point and time that has
    /// a lower `version`, or that comes before it in the batch. With a `boot`, times are its uptime.
    /// A refill may have `own_versions` too: the body of a second batch, whose integers are the
    /// versions of the writes that made the samples, in the same order.
    #[non_exhaustive]
    Samples { source: &'b str, version: u64, boot: Option<u64>, own_versions: &'b [u8] },
    /// The source's samples of these points and times are deleted, up to this version.
    #[non_exhaustive]
    Delete { source: &'b str, pattern: &'b str, extent: Extent, version: u64 },
    /// Adding `offset` to that boot's uptime gives the time of day.
    #[non_exhaustive]
    Clock { source: &'b str, boot: u64, offset: i64 },
    /// The source did not forward these samples, which may be its own or other nodes'. No two of
    /// its gaps have the same `version`.
    #[non_exhaustive]
    Gap { source: &'b str, destination: &'b str, extent: Extent, cause: Cause, version: u64 },
    /// The source has sent that range again, which settles it in the gap of this `version`.
    #[non_exhaustive]
    Filled { source: &'b str, destination: &'b str, extent: Extent, version: u64 },
    /// The range should be sent again, with [`Node::refill_history`](crate::Node::refill_history).
    #[non_exhaustive]
    Request { destination: &'b str, extent: Extent },
    /// The source's store may have been wiped or restored. Any of its samples that a database holds
    /// now with a higher `version` than this is older than all that come later. An `id` that comes
    /// again means nothing more.
    #[non_exhaustive]
    Reset { source: &'b str, id: u64, version: u64 },
}

impl<'b> Entry<'b> {
    /// A [`Samples`](Self::Samples), to test a database with.
    pub const fn samples(source: &'b str, version: u64, boot: Option<u64>) -> Self {
        Self::Samples { source, version, boot, own_versions: &[] }
    }

    /// A [`Clock`](Self::Clock), to test a database with.
    pub const fn clock(source: &'b str, boot: u64, offset: i64) -> Self {
        Self::Clock { source, boot, offset }
    }

    /// Reads the body of a message whose [`origin`](crate::Properties::origin) is `sender`. Returns
    /// [`Error::NewerVersion`] if its kind is not known.
    pub fn read(mut body: &'b [u8], sender: &'b str, batch: &mut Batch) -> Result<Self, Error> {
        let head @ Head { extent, version, boot, .. } = Head::take(&mut body)?;
        let source = if head.source.is_empty() { sender } else { head.source };
        let about = || {
            str::from_utf8(body)
                .ok()
                .filter(|name| NodeName::is_canonical(name))
                .ok_or(Error::Malformed(Encoding::Samples))
        };
        Ok(match head.kind {
            kind::PLAIN | kind::PACKED => {
                let own_versions = batch.unpack_payload(&head, body)?;
                Self::Samples { source, version, boot: (boot != 0).then_some(boot), own_versions }
            }
            kind::DELETE => match str::from_utf8(body) {
                Ok(pattern) if (1..=PATTERN_BYTES_MAX).contains(&pattern.len()) => {
                    Self::Delete { source, pattern, extent, version }
                }
                _ => return Err(Error::Malformed(Encoding::Samples)),
            },
            kind::CLOCK if boot & RESET_BOOT != 0 => Self::Reset { source, id: boot, version },
            kind::CLOCK => Self::Clock { source, boot, offset: extent.from },
            kind::REQUEST if body.is_empty() => Self::Request { destination: sender, extent },
            kind::REQUEST => Self::Request { destination: about()?, extent },
            kind::FILLED => Self::Filled { source, destination: about()?, extent, version },
            kind::GAP.. => {
                let cause = Cause::from_code(head.kind - kind::GAP);
                Self::Gap { source, destination: about()?, extent, cause, version }
            }
            _ => return Err(Error::NewerVersion),
        })
    }
}
