//! Deciding whether a peer is who it says it is.

use super::{Access, PublicKey, Secret, Subject};
use crate::format::decode;
use crate::link::secure::Rejection;
use crate::link::{Grounds, Link, LinkId, Links, lifecycle};
use crate::store::Store;
use crate::{Error, Event, LinkError, NodeName, PeerId};

/// The key that the directory has for a node, or why it has none that is good. `None` if the
/// directory does not know the node.
pub(crate) type ListedKey = Option<Result<PublicKey, LinkError>>;

/// The secret that a hello to the holder of this link's key should end with.
pub(crate) fn invitation_for(access: &Access, link: &Link) -> Option<Secret> {
    let key = link.tunnel.their_key()?;
    let mut holders =
        access.decisions().filter(|record| record.key == Some(key) && !record.is_revoked);
    holders.find_map(|record| record.secret)
}

/// Takes the key of a peer whose hello ends in its invitation. Says whether the hello is free of a
/// bad invitation.
pub(crate) fn redeem_invitation(
    access: &mut Access,
    links: &mut Links,
    store: &mut Store,
    id: LinkId,
    name: &str,
    mut tail: &[u8],
    now: u64,
) -> Result<bool, Error> {
    if access.credentials.is_none() {
        return Ok(true);
    }
    let Some(key) = links.table[id].tunnel.their_key() else { return Ok(true) };
    let Some(secret) = decode::<Option<Secret>>(&mut tail).flatten() else { return Ok(true) };
    let known = access.peer(name);
    let invitation = access.decision(Subject::Peer(name)).and_then(|record| record.digest);
    if invitation != Some(secret.digest()) || known.has_revoked(key) {
        // A peer's hello may come again, if it has not heard that it was admitted.
        return Ok(known.key == Some(key) && !known.is_revoked);
    }
    crate::feature::require(&mut access.credentials)?.stage(store, Subject::Peer(name), |row| {
        row.pair(key);
        row.digest = None;
        Ok(())
    })?;
    // The holder of the peer's old key must not keep the new one out.
    review_sessions(access, links, None, now);
    Ok(true)
}

/// Stages that the peer's invitation to this node is spent, now that the peer has admitted it.
pub(crate) fn finish_joining(
    access: &mut Access,
    store: &mut Store,
    peer: &str,
) -> Result<(), Error> {
    let Some(credentials) = &mut access.credentials else { return Ok(()) };
    if credentials.find(Subject::Peer(peer)).is_none_or(|record| record.secret.is_none()) {
        return Ok(());
    }
    credentials.stage(store, Subject::Peer(peer), |row| {
        row.finish_joining();
        Ok(())
    })
}

/// Why a node of this name may have a session on the link, going by what this node itself knows.
/// [`Grounds::DirectoryKey`] here means that only the directory could say.
fn own_grounds(access: &Access, link: &Link, name: &str) -> Result<Grounds, LinkError> {
    let known = access.peer(name);
    match (known.key, link.tunnel.their_key()) {
        _ if known.is_revoked => Err(LinkError::Revoked),
        (None, _) if access.own.is_none() || link.options.is_trusted => Ok(Grounds::TrustedLink),
        (_, None) => Err(LinkError::NoKey),
        (None, Some(_)) => Ok(Grounds::DirectoryKey),
        (Some(known), Some(held)) if known == held => Ok(Grounds::PairedKey),
        (Some(_), Some(_)) => Err(LinkError::WrongKey),
    }
}

/// Why a node of this name may have a session on the link, or why not. `listed` asks the directory.
pub(crate) fn authenticate(
    access: &Access,
    link: &Link,
    name: &str,
    listed: impl FnOnce() -> ListedKey,
) -> Result<Grounds, LinkError> {
    let grounds = own_grounds(access, link, name)?;
    if grounds == Grounds::DirectoryKey {
        let key = listed().ok_or(LinkError::UnknownKey)??;
        if link.tunnel.their_key() != Some(key) {
            return Err(LinkError::WrongKey);
        }
    }
    Ok(grounds)
}

/// Gives the key that the directory now has for a node.
pub(crate) type DirectoryKeys<'k> = &'k dyn Fn(&str) -> Option<PublicKey>;

/// Ends the sessions that would no longer be admitted. The sessions that rest on the directory are
/// judged again only if its keys are given.
pub(crate) fn review_sessions(
    access: &Access,
    links: &mut Links,
    listed: Option<DirectoryKeys>,
    now: u64,
) {
    for id in links.table.ids() {
        let link = &links.table[id];
        let Some(peer) = link.session.peer().and_then(|peer| links.peers.find(peer)) else {
            continue;
        };
        let name = peer.name.clone();
        let is_withdrawn = |listed: DirectoryKeys| listed(name.as_str()) != link.tunnel.their_key();
        let verdict = match own_grounds(access, link, name.as_str()) {
            Ok(Grounds::DirectoryKey) if link.session.grounds != Grounds::DirectoryKey => {
                Err(LinkError::UnknownKey)
            }
            Ok(Grounds::DirectoryKey) if listed.is_some_and(is_withdrawn) => {
                Err(LinkError::Revoked)
            }
            verdict => verdict,
        };
        match verdict {
            Ok(grounds) => links.table[id].session.grounds = grounds,
            Err(error) => {
                note_rejection(links, id, Some(&name), error);
                lifecycle::fail(links, id, error, now);
            }
        }
    }
}

/// Ends the sessions of paired peers, which know this node by a key that it no longer has.
pub(crate) fn end_paired_sessions(links: &mut Links, now: u64) {
    for id in links.table.ids() {
        let session = &links.table[id].session;
        if session.peer().is_some() && session.grounds == Grounds::PairedKey {
            lifecycle::fail(links, id, LinkError::Closed, now);
        }
    }
}

/// Keeps for the host why a link's other side was turned away. A noisy line is never closed, so its
/// rejections are reported at once.
pub(crate) fn note_rejection(
    links: &mut Links,
    id: LinkId,
    name: Option<&NodeName>,
    error: LinkError,
) {
    let link = &mut links.table[id];
    let peer = link.session.peer().or(link.options.expect);
    if !link.options.noisy {
        let name =
            name.or_else(|| Some(&links.peers.find(peer?)?.name)).cloned().unwrap_or_default();
        link.tunnel.rejection = Some(Rejection { name, key: link.tunnel.their_key(), error });
    } else if links.peers.note_refused_stranger(error) {
        links.events.report(Event::PeerRefused { peer, error });
    }
}

/// The link on which a peer has its session.
pub(crate) fn link_of<'l>(links: &'l Links, peer: PeerId) -> Option<&'l Link> {
    links.peers.link_of(peer).map(|id| &links.table[id])
}

#[cfg(test)]
mod tests {
    use super::super::{OwnKey, PrivateKey, Settings, Trusted};
    use super::*;
    use crate::testing::name;

    #[test]
    fn a_trusted_link_excuses_only_a_peer_whose_key_is_not_known() {
        let trusted = [Trusted { name: name("KNOWN.PEER"), ..Trusted::default() }];
        let mut access = Access::new(None);
        access.configure(&Settings { own: None, trusted: &trusted });
        let mut link = Link::default();
        let verdict =
            |access: &Access, link: &Link, name| authenticate(access, link, name, || None);
        assert_eq!(verdict(&access, &link, "OTHER.PEER"), Ok(Grounds::TrustedLink));

        access.own = Some(OwnKey { key: PrivateKey::from_bytes(&[1; 32]), random: || 7 });
        assert_eq!(verdict(&access, &link, "OTHER.PEER"), Err(LinkError::NoKey));
        link.options.is_trusted = true;
        assert_eq!(verdict(&access, &link, "OTHER.PEER"), Ok(Grounds::TrustedLink));
        assert_eq!(verdict(&access, &link, "KNOWN.PEER"), Err(LinkError::NoKey));
    }
}
