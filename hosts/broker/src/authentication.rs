//! Who a client is.

use postroad_core::Node;
use postroad_core::access::{Digest, is_same_text};
use postroad_protocol::text::{Token, TokenEncoding};
use postroad_protocol::{ErrorKind, Refusal};

use crate::fleet::RemoteCaller;

/// Which clients a node admits.
#[derive(Clone, Debug)]
pub struct AccessPolicy {
    /// The digest of the secret in the owner's token.
    pub owner_token: Digest,
    /// Whether even a client on this machine needs a token.
    pub requires_tokens: bool,
    /// Whether a client on another machine is treated as one on this machine.
    pub is_insecure: bool,
}

/// How a client reaches the node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Channel {
    /// The client is on this machine.
    pub is_local: bool,
    /// The connection is inside TLS.
    pub is_encrypted: bool,
    /// The client is a bridge of the node's own configuration, and needs no token.
    pub is_internal: bool,
}

/// What a client shows to be admitted.
#[derive(Clone, Copy)]
pub struct Credentials<'r> {
    /// A user's token or the owner's, or empty text.
    pub token: &'r str,
    /// How the client reaches the node.
    pub channel: Channel,
    /// The client has proved that it can read the owner's token, without showing it.
    pub has_proved_ownership: bool,
    /// The client has come from another node, which has said who it is. Its token counts for nothing.
    pub remote: Option<&'r RemoteCaller>,
}

pub(crate) enum Identity {
    /// The owner may do anything.
    Owner,
    /// A client that needed no token may do whatever does not need the owner.
    Anonymous,
    /// A user may do what its permissions say.
    User(User),
}

pub(crate) struct User {
    pub name: String,
    pub source: Source,
    /// The user's permissions when it was admitted.
    pub grants: String,
    /// This node's name, by which a permission may name its queues.
    pub node_name: String,
}

/// How a user has shown who it is.
pub(crate) enum Source {
    /// By the token that has this digest.
    Token(Digest),
    /// By a call from another node, whose permissions for the client apply as well.
    Remote(Box<RemoteCaller>),
}

impl AccessPolicy {
    pub(crate) fn authenticate(
        &self,
        node: &Node,
        credentials: &Credentials,
    ) -> Result<Identity, Refusal> {
        let Credentials { token, channel, has_proved_ownership, remote } = *credentials;
        let forbidden = |cause| Err(Refusal::new(ErrorKind::Forbidden, cause));
        if let Some(caller) = remote {
            return Ok(Identity::User(User {
                // No user's name has a slash, so the caller shares idempotency keys with none.
                name: format!("{}/{}", caller.origin, caller.user),
                source: Source::Remote(Box::new(caller.clone())),
                grants: caller.allowed_here.clone(),
                node_name: node.name().to_string(),
            }));
        }
        if channel.is_internal {
            return Ok(Identity::Anonymous);
        }
        if token.is_empty() && has_proved_ownership {
            return Ok(Identity::Owner);
        }
        let counts_as_local = channel.is_local || self.is_insecure;
        if !counts_as_local && !channel.is_encrypted {
            return forbidden("a client on another machine must use TLS");
        }
        if token.is_empty() {
            if counts_as_local && !self.requires_tokens {
                return Ok(Identity::Anonymous);
            }
            return forbidden(
                "this node needs a token; make one with `postroad user create`, which the command \
                 takes from POSTROAD_TOKEN or --token-file",
            );
        }
        let Some(Token { user: name, secret }) = Token::find_in(token) else {
            return forbidden("the token is not one of Postroad's, or is cut short");
        };
        let token = secret.digest();
        if token == self.owner_token {
            return Ok(Identity::Owner);
        }
        let Some(grants) = node.authenticate(&name, token) else {
            return forbidden(
                "the token is not valid here: it has been replaced, or its user is unknown",
            );
        };
        let grants = grants.as_str().to_owned();
        let source = Source::Token(token);
        Ok(Identity::User(User { name, source, grants, node_name: node.name().to_string() }))
    }
}

impl Identity {
    /// The user's name, or empty text for a client that is no user.
    pub fn user_name(&self) -> &str {
        match self {
            Self::User(user) => &user.name,
            Self::Owner | Self::Anonymous => "",
        }
    }

    pub fn is_user(&self, other: &User) -> bool {
        matches!(self, Self::User(user) if is_same_text(&user.name, &other.name))
    }

    pub fn remote_caller(&self) -> Option<&RemoteCaller> {
        let Self::User(User { source: Source::Remote(caller), .. }) = self else { return None };
        Some(caller)
    }

    /// Whether this is a user whose token or permissions have changed since it was admitted. A
    /// remote caller's circuit is closed instead.
    pub fn is_outdated(&self, node: &Node) -> bool {
        let Self::User(User { name, source: Source::Token(token), grants, .. }) = self else {
            return false;
        };
        node.authenticate(name, *token).is_none_or(|now| now.as_str() != grants)
    }
}
