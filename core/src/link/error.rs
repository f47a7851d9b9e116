//! Why a session ended.

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum LinkError {
    #[error("the connection was closed")]
    Closed = 0,
    #[error("nothing was heard from the other side in time")]
    Silent = 1,
    #[error("bytes arrived that are not Postroad's link protocol")]
    Garbled = 2,
    #[error("the node that answered is not the one that was dialled; check its name")]
    WrongNode = 3,
    #[error("both ends have the same name")]
    SameName = 4,
    #[error("another connection between the two nodes took its place")]
    Duplicate = 5,
    #[error("two stores are running under one name; stop or rename one of them")]
    Clone = 6,
    #[error("one side is at its limit of peers")]
    TooManyPeers = 7,
    #[error("one side requires a key, and the other offered none; pair them")]
    NoKey = 8,
    #[error("one side does not know the other's key; pair them")]
    UnknownKey = 9,
    #[error("one side has the wrong key: not the one that the other knows it by")]
    WrongKey = 10,
    #[error("one side has revoked the other's key")]
    Revoked = 11,
    #[error("the invitation has been used, replaced or withdrawn; make another")]
    Invitation = 12,
    #[error("a frame failed authentication: it was altered, replayed or damaged")]
    Tampered = 13,
    #[error("the copy that answered is refused, since a restored copy has taken its place")]
    Superseded = 14,
    #[error("the superseded copy has stood down, since a restored copy has taken its place")]
    StoodDown = 15,
    #[error("the other side refused the session")]
    Refused = 255,
}

impl LinkError {
    /// The error that the code of a `Goodbye` stands for.
    pub(crate) fn from_code(code: u8) -> Self {
        match code {
            2 => Self::Garbled,
            3 => Self::WrongNode,
            4 => Self::SameName,
            5 => Self::Duplicate,
            6 => Self::Clone,
            7 => Self::TooManyPeers,
            8 => Self::NoKey,
            9 => Self::UnknownKey,
            10 => Self::WrongKey,
            11 => Self::Revoked,
            12 => Self::Invitation,
            14 => Self::Superseded,
            15 => Self::StoodDown,
            _ => Self::Refused,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goodbye_gives_the_error_of_its_code_or_a_plain_refusal() {
        for code in 0..=u8::MAX {
            let expected =
                if matches!(code, 2..=12 | 14 | 15) { code } else { LinkError::Refused as u8 };
            assert_eq!(LinkError::from_code(code) as u8, expected);
        }
    }
}
