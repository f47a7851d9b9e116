//! How a request ends.

use crate::NodeName;

/// Why the directory did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("it cannot be reached, and nothing was changed")]
    Unreachable = 1,
    #[error("no answer came, so the change may or may not have been made")]
    Unanswered,
    #[error("it exists already")]
    Exists,
    #[error("it does not exist")]
    NotFound,
    #[error(
        "it is not valid: a site's name is up to 54 letters, digits, '_', '-' and '.', a user's up to 124 bytes, \
        and other text up to 254, each on one line; and only promotion changes a site's PSC"
    )]
    Invalid,
    #[error("the directory is at its limit of objects or of sites")]
    Full,
    #[error("a node that is running, or another site, depends on it")]
    InUse,
    #[error("it has been moved to LDAP, and is edited there")]
    InLdap,
    #[error("the PEC has no LDAP server configured")]
    NoBridge,
    #[error("the enterprise's objects must be moved first")]
    EnterpriseFirst,
    #[error("only a BSC that has a copy of the directory can be promoted")]
    NotBackup,
    #[error("the directory has changed meanwhile")]
    Stale,
    #[error(
        "the node that it went through is not permitted to ask that; see `postroad peer allow`"
    )]
    Forbidden,
}

impl Refusal {
    /// A result as an answer carries it.
    pub(super) fn to_code(result: Result<(), Self>) -> u8 {
        result.err().map_or(0, |refusal| refusal as u8)
    }

    pub(super) fn from_code(code: u8) -> Result<(), Self> {
        use Refusal::*;
        let known = [
            Unreachable,
            Unanswered,
            Exists,
            NotFound,
            Invalid,
            Full,
            InUse,
            InLdap,
            NoBridge,
            EnterpriseFirst,
            NotBackup,
            Stale,
            Forbidden,
        ];
        let refusal = known.into_iter().find(|refusal| *refusal as u8 == code).unwrap_or(Invalid);
        if code == 0 { Ok(()) } else { Err(refusal) }
    }
}

/// Names a request until its [`Outcome`] has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(super) u32);

/// How a request ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the request was carried out.
    pub result: Result<(), Refusal>,
    /// The node that answered or could not be reached. The name is empty if that is not known.
    pub node: NodeName,
}
