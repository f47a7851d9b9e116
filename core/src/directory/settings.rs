//! What a host gives the directory: memory and settings.

use super::partition::is_site_name;
use super::{Contact, ObjectSlot, OutgoingMessage, Partition, Request, Role};
use crate::NodeName;
use crate::access::ADDRESS_BYTES_MAX;

/// The part of [`Memory`](crate::Memory) that the directory uses. The memory may be left empty if the node
/// has never had a [`Role`].
#[derive(Default)]
#[non_exhaustive]
pub struct DirectoryMemory<'a> {
    /// On a controller, one for each object in the enterprise and each recent delete. On a member,
    /// as many as it should remember.
    pub objects: &'a mut [ObjectSlot],
    /// The objects' properties: about 100 bytes for each.
    pub properties: &'a mut [u8],
    /// A slot for each site, and one more.
    pub partitions: &'a mut [Partition],
    /// A slot for each PSC, and each BSC of this site.
    pub contacts: &'a mut [Contact],
    /// A slot for each request under way: at least 4.
    pub requests: &'a mut [Request],
    /// A slot for each message that may wait for a link. With too few, some are lost and repeated.
    pub outbox: &'a mut [OutgoingMessage],
}

/// The part of [`Config`](crate::Config) that the directory uses.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// What the node starts as. `None` is what it was, or a member if it has a `controller`. Once it has
    /// a site, only promotion decides which controller is the PSC. A store on flash can have
    /// no role.
    pub role: Option<Role>,
    /// Whom the node registers with: the PEC for a PSC, and otherwise its site's PSC. `None` is the same
    /// as last time.
    pub controller: Option<&'a NodeName>,
    /// What a new PSC would like its site to be called. Empty is the first part of its own name.
    pub site: &'a str,
    /// Where others can dial the node, in at most [`ADDRESS_BYTES_MAX`]. Empty is nowhere.
    pub address: &'a str,
    /// The time between hellos.
    pub hello_ms: u64,
    /// How long changes are gathered for this site's BSCs, and for other sites.
    pub gather_ms: [u64; 2],
    /// How long records of deletes wait for a controller that is away.
    pub purge_ms: u64,
    /// Whether the host runs a bridge to LDAP, so that partitions can be moved there.
    pub has_bridge: bool,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            role: None,
            controller: None,
            site: "",
            address: "",
            hello_ms: 20 * 60_000,
            gather_ms: [2000, 10_000],
            purge_ms: 7 * 86_400_000,
            has_bridge: false,
        }
    }
}

impl<'a> Settings<'a> {
    /// How long an answer may take before the request is repeated.
    pub(super) fn retry_ms(&self) -> u64 {
        (self.hello_ms / 8).clamp(100, 10_000)
    }

    pub(super) fn is_valid(&self) -> bool {
        self.address.len() <= ADDRESS_BYTES_MAX
            && (self.site.is_empty() || is_site_name(self.site))
            && self.hello_ms > 0
    }

    /// The name that a new PSC would like for its site.
    pub(super) fn site_for<'n>(&self, node: &'n str) -> &'n str
    where
        'a: 'n,
    {
        if self.site.is_empty() { node.split('.').next().unwrap_or(node) } else { self.site }
    }
}
