//! Enums that are one word each in JSON.

/// Declares an enum from its variants and their words. Every such enum also gets the variant
/// `Unknown`, so that a client can read a report from a newer node.
macro_rules! keywords {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meaning])* #[serde(rename = $word)] $variant,)*
            /// The other side gave no word, or a word that this version does not know.
            #[default]
            #[serde(other, rename = "unknown")]
            #[schemars(skip)]
            Unknown,
        }

        impl $name {
            /// The word for this value in JSON and on the command line.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Unknown => "unknown",
                }
            }
        }

        impl From<&str> for $name {
            fn from(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }
    };
}

pub(crate) use keywords;

#[cfg(test)]
mod tests {
    use crate::{PeerCaution, PeerInfo, PeerState};

    #[test]
    fn a_word_from_a_newer_node_does_not_spoil_its_report() {
        let json = r#"{"state": "hibernating", "caution": "paused there"}"#;
        let peer: PeerInfo = serde_json::from_str(json).unwrap();
        assert_eq!(peer.state, PeerState::Unknown);
        assert_eq!(peer.caution, Some(PeerCaution::PausedThere));
    }
}
