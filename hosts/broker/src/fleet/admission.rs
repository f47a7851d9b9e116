//! Deciding what becomes of a call that a peer brings: it is served here, passed on, or refused.
//!
//! A relay could forge any origin. So what an origin may do is written in the permissions of the
//! peer that brings the call, and is all that this peer could do by lying.

use std::time::Instant;

use postroad_core::access::{Action, Grants};
use postroad_core::{Node, NodeName, PeerId};
use postroad_protocol::fleet::{Call, HOPS_MAX, Service};
use postroad_protocol::{ErrorKind, Refusal};

use super::neighbours::Neighbours;
use super::{Sites, printable};

/// A client of another node, and what it may do here.
#[derive(Clone, Debug)]
pub struct RemoteCaller {
    /// The node that the client is connected to.
    pub origin: NodeName,
    /// The node that serves the client, which is this one.
    pub target: NodeName,
    /// The peer that has brought the call, which is the origin or a relay.
    pub via: NodeName,
    /// The client's user at the origin, or empty text if it is none.
    pub user: String,
    /// The number of the client's circuit here, by which the log tells its commands apart.
    pub command: u64,
    /// What this node allows the origin.
    pub(crate) allowed_here: String,
    /// What the origin allows the client.
    pub(crate) allowed_there: String,
    /// The permissions of `via` when it brought the call.
    via_grants: String,
    /// The origin's permissions were cut down, since another account could be posing as `via`.
    is_unproved: bool,
}

impl RemoteCaller {
    /// Whether the permissions that the caller was admitted under have changed.
    pub(super) fn is_outdated(&self, node: &Node) -> bool {
        node.peer_access(&self.via).grants.as_str() != self.via_grants
    }

    /// Says which node would have to allow `permission`, and how.
    pub(crate) fn describe_lack(&self, permission: &str, is_allowed_here: bool) -> String {
        let Self { origin, target: here, via, user, .. } = self;
        if is_allowed_here && user.is_empty() {
            return format!(
                "with no token, a client of {origin} may only look at {here}; be the owner of \
                 {origin}, or a user with the permission remote:{here}:{permission}"
            );
        }
        if is_allowed_here {
            return format!(
                "user {user} of {origin} lacks the permission remote:{here}:{permission}; see \
                 `postroad user set`"
            );
        }
        if self.is_unproved {
            return format!(
                "{via} has no key at {here} and runs as another account, so it may only read the \
                 status; pair the two nodes"
            );
        }
        let through = if via == origin { String::new() } else { format!(" through {via}") };
        format!(
            "{here} has not allowed {origin} that{through}; there, run `postroad peer allow {via} \
             'remote:{origin}:{permission}'`, and list any other remote: permissions that {via} is \
             to keep"
        )
    }
}

impl std::fmt::Display for RemoteCaller {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if !self.user.is_empty() {
            write!(out, "user {} of ", self.user)?;
        }
        write!(out, "{}", self.origin)?;
        if self.via != self.origin {
            write!(out, " through {}", self.via)?;
        }
        Ok(())
    }
}

/// What becomes of a call.
pub(super) enum Verdict {
    /// This node is the target.
    Serve(Service, RemoteCaller),
    /// The call goes on, to this peer.
    PassOn(Call, PeerId),
    /// The way ends here.
    Unreachable(Refusal),
    /// The caller is not allowed, which is logged.
    Forbidden(String),
}

/// The grants of a list that concern commands to or from `node`, as a list of their own.
pub(crate) fn remote_grants(grants: Grants, node: &NodeName) -> String {
    grants.remote(node.as_str()).map(Grants::as_str).collect::<Vec<_>>().join(",")
}

/// Whether a list of grants allows the status to be read.
pub(crate) fn allows_status(grants: Grants) -> bool {
    grants.allow(Action::ReadStatus) || grants.allow(Action::Monitor)
}

/// Whether the default lets an origin read the status through a peer: this node dials that peer, and
/// has not given it `remote:ORIGIN:none`.
pub(super) fn is_above(node: &Node, peer: PeerId, origin: &NodeName) -> bool {
    let Some(name) = node.peer_name(peer) else { return false };
    let is_shut_out = |grant: Grants| grant.as_str() == "none";
    node.neighbour(peer).is_some_and(|neighbour| neighbour.is_dialled)
        && !node.peer_access(name).grants.remote(origin.as_str()).any(is_shut_out)
}

/// Whether a peer that has a session is below this node. Two nodes that dial each other are equals,
/// but a device is below the gateway that opens its serial line.
pub(super) fn is_below(node: &Node, neighbours: &Neighbours, peer: PeerId) -> bool {
    neighbours.is_device(peer)
        || node.neighbour(peer).is_some_and(|neighbour| !neighbour.is_dialled)
}

/// The peer that a call for `target` goes to, or why it cannot go.
pub(super) fn next_hop(
    node: &Node,
    neighbours: &Neighbours,
    sites: &Sites,
    target: &NodeName,
    now: Instant,
) -> Result<PeerId, Refusal> {
    let here = node.name();
    let by_routes = node.peer_toward(target);
    let by_reports = sites.best(target, now).and_then(|(via, _)| node.find_peer(via).ok());
    let mut ways = [by_routes, by_reports].into_iter().flatten();
    if let Some(peer) = ways.clone().find(|peer| neighbours.reaches(*peer)) {
        return Ok(peer);
    }
    let Some((peer, name)) = ways.find_map(|peer| Some((peer, node.peer_name(peer)?))) else {
        if node.peers_access().any(|access| access.name == target.as_str()) {
            let message = format!("{target} is down: it has never connected to {here}");
            return Err(Refusal::new(ErrorKind::Unavailable, message));
        }
        let message = format!(
            "{here} knows no way to {target}; check the name in `postroad status`, or if it is \
             behind a relay, give {here} the setting routes.{target}=RELAY"
        );
        return Err(Refusal::new(ErrorKind::NotFound, message));
    };
    let subject =
        if name == target { name.to_string() } else { format!("{name}, the way to {target},") };
    if node.neighbour(peer).is_some() {
        let message = format!("{subject} is of the first release, which takes no remote commands");
        return Err(Refusal::new(ErrorKind::Other, message));
    }
    let message = format!("{subject} is down: it has no link to {here} now, and nothing was done");
    Err(Refusal::new(ErrorKind::Unavailable, message))
}

/// What an origin may do here, as a list of grants, through a peer that has `via_grants`.
fn allowed_to(
    origin: &NodeName,
    via_grants: Grants,
    is_from_above: bool,
    is_unproved: bool,
) -> String {
    let given = || via_grants.remote(origin.as_str()).filter(|grant| grant.as_str() != "none");
    let mut allowed = if is_unproved { Vec::new() } else { given().map(Grants::as_str).collect() };
    if is_from_above || given().any(allows_status) {
        allowed.push("status");
    }
    allowed.join(",")
}

/// Decides about a call that `peer` has brought.
pub(super) fn judge(
    node: &Node,
    neighbours: &Neighbours,
    sites: &Sites,
    peer: PeerId,
    mut call: Call,
    is_other_account: &dyn Fn() -> bool,
    now: Instant,
) -> Verdict {
    let here = node.name();
    let (Ok(origin), Ok(target), Some(via), Ok(grants)) = (
        call.origin.parse::<NodeName>(),
        call.target.parse::<NodeName>(),
        node.peer_name(peer),
        Grants::new(&call.grants),
    ) else {
        return Verdict::Forbidden(format!("{here} cannot read a call that a peer has made"));
    };
    let is_probe_of_this_node = call.service == Service::Probe && target == *here;
    if !is_probe_of_this_node && !node.may_speak_for(peer, &origin) {
        return Verdict::Forbidden(format!(
            "{here} does not take {via} to speak for {origin}; there, add a route to {origin} \
             through {via}, or give {via} the permission relay:{origin}"
        ));
    }
    // What is passed on must fit the next link's frames, whatever the peer has sent.
    call.user = printable(&call.user, 100);
    let has_key = node.neighbour(peer).is_some_and(|neighbour| neighbour.has_key);
    let is_unproved = !has_key && is_other_account();
    call.is_from_above &= is_above(node, peer, &origin);

    if target == *here {
        let via_grants = node.peer_access(via).grants;
        let allowed = allowed_to(&origin, via_grants, call.is_from_above, is_unproved);
        let caller = RemoteCaller {
            origin,
            target,
            via: via.clone(),
            user: call.user,
            command: 0,
            allowed_here: allowed,
            allowed_there: call.grants,
            via_grants: via_grants.as_str().to_owned(),
            is_unproved,
        };
        if caller.allowed_here.is_empty() && !is_probe_of_this_node {
            return Verdict::Forbidden(caller.describe_lack("status", false));
        }
        return Verdict::Serve(call.service, caller);
    }

    if !node.is_relay() {
        return Verdict::Forbidden(format!(
            "{here} is on the way to {target}, and its RELAY is off"
        ));
    }
    if is_unproved {
        call.grants = if allows_status(grants) { "status" } else { "none" }.to_owned();
    }
    match next_hop(node, neighbours, sites, &target, now) {
        Ok(next) if next != peer && call.hops < HOPS_MAX - 1 => {
            call.hops += 1;
            call.is_from_above &= is_below(node, neighbours, next);
            Verdict::PassOn(call, next)
        }
        Ok(_) => {
            let message =
                format!("no node knows a way to {target}: the routes of {here} lead back");
            Verdict::Unreachable(Refusal::new(ErrorKind::NotFound, message))
        }
        Err(refusal) => Verdict::Unreachable(refusal),
    }
}
