//! Telling the node's owner from other accounts: a client by its proof that it can read
//! `owner.token`, and a peer that has no key by the account that its socket belongs to.

use std::net::SocketAddr;

use postroad_client::ErrorKind;
use postroad_client::owner::{
    LocalEnds, NodeProof, Nonce, Prover, Transcript, needs_owner, new_nonce,
};
use postroad_client::wire::{self, Request, Response};
use postroad_core::LinkOptions;
use postroad_std::is_own_account;

use super::Engine;
use super::connection::Connection;
use super::fault::Fault;

const OWNER_NEEDED: &str = "only the node's owner may do this: run the command as an account that \
    can read owner.token in the node's folder, or give --token-file a token that allows admin";

/// How far a connection has come in showing that it is the owner's.
#[derive(Clone, Copy, Default)]
pub(super) enum Ownership {
    #[default]
    Unproved,
    Challenged(Transcript),
    Proved,
}

impl Ownership {
    pub fn is_proved(&self) -> bool {
        matches!(self, Self::Proved)
    }
}

fn forbidden(cause: &str) -> Fault {
    Fault::Refused(ErrorKind::Forbidden, cause.to_owned())
}

impl Engine<'_, '_> {
    /// For [`LinkOptions::is_other_account`]. The `addresses` are ours and then the peer's.
    pub(super) fn is_other_account(
        &self,
        options: &LinkOptions,
        addresses: Option<(SocketAddr, SocketAddr)>,
    ) -> bool {
        // Asking the system is slow, and only the directory needs to know.
        options.is_trusted
            && !self.config.access.is_insecure
            && self.node.directory_status().is_some()
            && addresses.is_some_and(|(ours, theirs)| !is_own_account(ours, theirs))
    }

    /// Answers the steps of a proof, and refuses what needs the owner to a client that has shown no
    /// token. `None` means that the request is to be handled as usual.
    pub(super) fn check_ownership(
        &mut self,
        connection: &mut Connection,
        request: &Request,
        tail: &[u8],
    ) -> Option<Result<(), postroad_core::Error>> {
        let answer = match request {
            Request::Challenge { nonce } => self.answer_challenge(connection, *nonce),
            Request::Prove => self.check_proof(connection, tail),
            // A user is judged by its permissions.
            _ if connection.ownership.is_proved() || connection.role.user().is_some() => {
                return None;
            }
            _ if needs_owner(request, tail) => {
                // A client that can read the token proves that next, and asks again.
                self.gate.strangers.log("a request", &connection.from, "it needs owner.token");
                Err(forbidden(OWNER_NEEDED))
            }
            _ => return None,
        };
        let Connection { role, output, .. } = connection;
        role.session_mut().into_iter().for_each(|session| session.sending.answer(output));
        let answer = answer.map(|tail| wire::put(output, &Response::Done, &tail));
        Some(answer.or_else(|fault| fault.tell(output)))
    }

    fn answer_challenge(
        &self,
        connection: &mut Connection,
        client_nonce: Nonce,
    ) -> Result<Vec<u8>, Fault> {
        let ends: LocalEnds = connection
            .local_ends
            .ok_or_else(|| forbidden("the client is not on the node's machine"))?;
        let owner = &self.listening.owner_token;
        owner.save().map_err(|cause| forbidden(&cause))?;
        let transcript = Transcript { ends, client_nonce, node_nonce: new_nonce() };
        connection.ownership = Ownership::Challenged(transcript);
        Ok(wire::encode(&NodeProof {
            folder: owner.folder.as_os_str().as_encoded_bytes().to_vec(),
            nonce: transcript.node_nonce,
            proof: transcript.prove(Prover::Node, &owner.text),
        }))
    }

    fn check_proof(&mut self, connection: &mut Connection, proof: &[u8]) -> Result<Vec<u8>, Fault> {
        let token = &self.listening.owner_token.text;
        if let Ownership::Challenged(transcript) = std::mem::take(&mut connection.ownership)
            && transcript.is_proved(Prover::Client, token, proof)
        {
            connection.ownership = Ownership::Proved;
            return Ok(Vec::new());
        }
        let cause = "its proof that it can read owner.token is not good";
        self.gate.strangers.log("a client", &connection.from, cause);
        Err(forbidden(cause))
    }
}
