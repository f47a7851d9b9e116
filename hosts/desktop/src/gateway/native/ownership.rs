//! The node's side of a client's proof that it can read `owner.token`.

use postroad_broker::RequestError;
use postroad_client::owner::{NodeProof, Prover, Transcript, new_nonce};
use postroad_protocol::ErrorKind;
use postroad_protocol::wire::{self, Nonce};

use crate::gateway::Context;
use crate::reactor::Connection;

/// How far a connection has come in showing that it is the owner's.
#[derive(Default)]
pub(super) enum Ownership {
    #[default]
    Unproved,
    Challenged(Transcript),
    Proved,
}

fn forbidden(cause: impl Into<String>) -> RequestError {
    RequestError::refused(ErrorKind::Forbidden, cause)
}

impl Ownership {
    pub fn is_proved(&self) -> bool {
        matches!(self, Self::Proved)
    }

    /// Answers a client's challenge with the node's own proof.
    pub fn challenge(
        &mut self,
        client_nonce: Nonce,
        connection: &Connection,
        context: &Context,
    ) -> Result<Vec<u8>, RequestError> {
        let Some(ends) = connection.origin.local_ends else {
            return Err(forbidden("the client is not on the node's machine"));
        };
        let owner = &context.host.owner_token;
        owner.save().map_err(forbidden)?;
        let transcript = Transcript { ends, client_nonce, node_nonce: new_nonce() };
        *self = Self::Challenged(transcript);
        Ok(wire::encode(&NodeProof {
            folder: owner.folder.as_os_str().as_encoded_bytes().to_vec(),
            nonce: transcript.node_nonce,
            proof: transcript.prove(Prover::Node, &owner.text),
        }))
    }

    /// Checks the client's proof. Each challenge allows one attempt.
    pub fn check(
        &mut self,
        proof: &[u8],
        connection: &Connection,
        context: &mut Context,
    ) -> Result<(), RequestError> {
        if let Self::Challenged(transcript) = std::mem::take(self)
            && transcript.is_proved(Prover::Client, &context.host.owner_token.text, proof)
        {
            *self = Self::Proved;
            context.stage.grant_ownership(context.session);
            return Ok(());
        }
        let cause = "its proof that it can read owner.token is not good";
        context.logs.strangers.log("a client", &connection.origin.from, cause);
        Err(forbidden(cause))
    }
}
