//! A client's errands in the directory, which may have to wait for other nodes.

use std::collections::{BTreeMap, BTreeSet};

use postroad_client::wire::{self, Command, Errand, Listed, Request, Response};
use postroad_client::{DirectoryInfo, ErrorKind, ObjectInfo, ObjectQuery, PartitionInfo};
use postroad_core::directory::{
    Change, Filter, Kind, Object, Outcome, PartitionId, Property, Refusal, Role, Ticket,
};
use postroad_core::{Address, Error, Guid, Node};

use super::Engine;
use super::client::Session;
use super::fault::{Fault, parse_name};
use super::pairing::parse_grants;
use super::users;
use crate::words::{Token, Word};

/// How many objects one answer has.
const PAGE_OBJECTS: usize = 4096;
/// How many objects are checked for one connection.
const CHECKS_MAX: usize = 256;

pub(super) struct Errands {
    /// It has no copy of the directory, so it has to ask.
    pub is_member: bool,
    /// Each with its client's token.
    waiting: Vec<(Ticket, usize)>,
}

impl Errands {
    pub fn new(node: &Node) -> Self {
        let is_member = node.directory_status().is_some_and(|status| status.role == Role::Member);
        Self { is_member, waiting: Vec::new() }
    }
}

/// What a client is waiting for.
pub(super) enum Awaited {
    /// A look-up, after which its next request is tried with whatever is then known.
    Knowledge,
    /// With any new token, which is the answer if it succeeds.
    Errand(Errand, Vec<u8>),
}

fn kind_named(name: &str) -> Result<Kind, Fault> {
    let kinds = [Kind::Site, Kind::Node, Kind::Queue, Kind::User];
    let kind = kinds.into_iter().find(|kind| kind.as_str() == name);
    kind.ok_or_else(|| Fault::invalid(format!("'{name}' is not site, node, queue or user")))
}

fn filter_for(query: &ObjectQuery) -> Result<Filter<'_>, Fault> {
    let mut filter = Filter::default();
    filter.kind = query.kind.as_deref().map(kind_named).transpose()?;
    (filter.name, filter.node) = (query.name.as_deref(), query.node.as_deref());
    (filter.label, filter.queue_type) = (query.label.as_deref(), query.queue_type.as_deref());
    Ok(filter)
}

fn by_id(id: Guid) -> Filter<'static> {
    let mut filter = Filter::default();
    filter.id = Some(id);
    filter
}

/// What a member should look up before it acts on a request, and whether it could do without.
fn wanted_for(node: &Node, payload: &[u8]) -> Option<(Guid, bool)> {
    let (address, is_question) = match wire::decode(payload)? {
        (Request::Hello { token, .. }, _) => {
            let Token { user, secret } = Token::find_in(token).filter(|it| !it.user.is_empty())?;
            return Some((
                Kind::User.id_of(&user),
                node.authenticate(&user, secret.digest()).is_some(),
            ));
        }
        (Request::Target(target), _) => (target.address.parse::<Address>().ok()?, false),
        (Request::Command, json) => match serde_json::from_slice(json).ok()? {
            Command::KnowsWay { address } => (address.parse().ok()?, true),
            _ => return None,
        },
        (Request::Directory, json) => match serde_json::from_slice(json).ok()? {
            Errand::Delete { kind, name } if kind == "node" => {
                return Some((Kind::Node.id_of(&name), false));
            }
            _ => return None,
        },
        _ => return None,
    };
    let stranger = address.node().filter(|_| is_question && !node.knows_way_to(&address));
    let id = address.public_id().or(stranger.map(|it| Kind::Node.id_of(it.as_str())))?;
    Some((id, node.object(id).is_some()))
}

impl Engine<'_, '_> {
    /// Starts a look-up if the client's next request needs one, and says whether it must wait.
    pub(super) fn look_up_first(
        &mut self,
        token: usize,
        session: &mut Session,
        payload: &[u8],
    ) -> bool {
        if !self.errands.is_member || std::mem::take(&mut session.has_looked_up) {
            return false;
        }
        let Some((id, is_known)) = wanted_for(&self.node, payload) else { return false };
        // What it knows is checked once on each connection, unless its PSC is away.
        let has_psc = self.node.directory_status().is_some_and(|status| status.has_psc);
        let is_checked = session.checked.len() >= CHECKS_MAX || !session.checked.insert(id);
        let ticket = (!is_known || has_psc && !is_checked)
            .then(|| self.node.look_up(&by_id(id)).ok())
            .flatten();
        ticket
            .into_iter()
            .for_each(|ticket| self.wait_for(ticket, token, session, Awaited::Knowledge));
        ticket.is_some()
    }

    fn wait_for(&mut self, ticket: Ticket, token: usize, session: &mut Session, awaited: Awaited) {
        session.errand = Some((ticket, awaited));
        self.errands.waiting.push((ticket, token));
    }

    /// Returns the answer, unless that comes later.
    pub(super) fn begin_errand(
        &mut self,
        token: usize,
        session: &mut Session,
        json: &[u8],
    ) -> Result<Option<Vec<u8>>, Fault> {
        let errand: Errand = serde_json::from_slice(json).map_err(|error| {
            Fault::invalid(format!("the node does not know this errand: {error}"))
        })?;
        let upper = |kind, name: &str| {
            if kind == Kind::User { name.to_owned() } else { name.to_ascii_uppercase() }
        };
        let new_token = match &errand {
            Errand::Write { name, has_new_token: true, .. } => Some(Token::new(name)),
            _ => None,
        };
        let digest = new_token.as_ref().map(|token| token.secret.digest());
        let answer = new_token.map(|token| token.to_word().into_bytes()).unwrap_or_default();
        if self.node.directory_status().is_none()
            && let Some(result) = users::run(&mut self.node, &errand, digest)
        {
            return result.map(|listed| Some([listed, answer].concat()));
        }
        let ticket = match &errand {
            Errand::Find { query, after: None } => self.node.look_up(&filter_for(query)?),
            Errand::Find { query, after } => {
                return list(&self.node, query, after.as_deref(), None).map(Some);
            }
            Errand::Describe => {
                return Ok(Some(serde_json::json!(self.describe_directory()).to_string().into()));
            }
            Errand::AcceptDeletes if self.bridge.accept_deletes() => return Ok(Some(Vec::new())),
            Errand::AcceptDeletes => {
                return Err(Fault::invalid("no deletes are held here; only the PEC holds any"));
            }
            Errand::Promote => {
                let refused = |refusal: Refusal| Fault::invalid(refusal.to_string());
                return self.node.retry(Node::promote)?.map(|()| Some(Vec::new())).map_err(refused);
            }
            Errand::Write { kind, name, is_new, settings, .. } => {
                settings.allow.as_deref().map(parse_grants).transpose()?;
                let digest = digest.map(|digest| digest.to_string());
                let (kind, psc) =
                    (kind_named(kind)?, settings.psc.as_deref().map(parse_name).transpose()?);
                let given = [
                    (Property::LABEL, settings.label.as_deref()),
                    (Property::GRANTS, settings.allow.as_deref()),
                    (Property::TOKEN, digest.as_deref()),
                    (Property::EMAIL, settings.email.as_deref()),
                    (Property::PSC, psc.as_ref().map(|psc| psc.as_str())),
                ];
                let given: Vec<_> =
                    given.into_iter().filter_map(|(which, text)| Some((which, text?))).collect();
                let change = if *is_new { Change::Create } else { Change::Set };
                self.node.request_change(&change(kind, &upper(kind, name), &given))
            }
            Errand::Delete { kind, name } => {
                self.node.request_change(&Change::Delete(kind_named(kind)?, name))
            }
            Errand::MoveToLdap { site } => {
                let partition =
                    site.as_deref().map_or(PartitionId::ENTERPRISE, PartitionId::of_site);
                self.node.request_change(&Change::MoveToLdap(partition))
            }
        };
        let ticket = ticket.map_err(|error| match error {
            Error::UnknownNode => {
                Fault::Refused(ErrorKind::NotFound, "the directory has no such node".to_owned())
            }
            Error::TooLarge => Fault::invalid(Refusal::Invalid.to_string()),
            error => error.into(),
        })?;
        self.wait_for(ticket, token, session, Awaited::Errand(errand, answer));
        Ok(None)
    }

    /// Answers the clients whose errands have ended. The answers are written in the next turn,
    /// after its commit.
    pub(super) fn end_errands(&mut self) -> Result<(), Error> {
        while let Some((ticket, outcome)) = self.node.next_outcome() {
            let Some((_, token)) = self.errands.waiting.extract_if(.., |it| it.0 == ticket).next()
            else {
                continue;
            };
            let Some(connection) = &mut self.connections[token] else { continue };
            let Some(session) = connection.role.session_mut() else { continue };
            match session.errand.take_if(|errand| errand.0 == ticket) {
                Some((_, Awaited::Errand(errand, answer))) => {
                    match conclude(&self.node, &errand, outcome) {
                        Ok(tail) => wire::put(
                            &mut connection.output,
                            &Response::Done,
                            &[tail, answer].concat(),
                        ),
                        Err(fault) => fault.tell(&mut connection.output)?,
                    }
                }
                Some((_, Awaited::Knowledge)) => session.has_looked_up = true,
                None => continue,
            }
            self.active.insert(token);
        }
        Ok(())
    }

    pub(super) fn describe_directory(&self) -> Option<DirectoryInfo> {
        let (status, mut info) = (self.node.directory_status()?, DirectoryInfo::default());
        let name = |name: &postroad_core::NodeName| name.to_string();
        (info.role, info.fenced) = (status.role.as_str().to_owned(), status.is_fenced);
        (info.site, info.psc, info.pec) =
            (status.site.map(str::to_owned), name(status.psc), status.pec.map(name));
        (info.connected, info.registered) = (status.has_psc, status.is_registered);
        let mut pairs = BTreeSet::new();
        self.node.cut_off_controllers(&mut |one, other| {
            _ = pairs.insert([name(one.min(other)), name(one.max(other))])
        });
        info.unreachable = pairs.into_iter().collect();
        for partition in self.node.partitions() {
            let mut it = PartitionInfo::default();
            it.site = Some(partition.site.to_owned()).filter(|site| !site.is_empty());
            (it.owner, it.in_ldap) = (partition.owner.map(name), partition.is_in_ldap);
            (it.term, it.number, it.behind) = (partition.term, partition.number, partition.behind);
            it.deletes = partition.deletes;
            info.partitions.push(it);
        }
        info.partitions.sort_by(|one, other| one.site.cmp(&other.site));
        let has_no_bridge = status.role == Role::Pec && self.config.directory.ldap.url.is_empty();
        let problems = [
            status
                .refusal
                .map(|refusal| format!("this node's registration was refused: {refusal}")),
            status.is_pec_wiped.then(|| {
                "the PEC has lost its store, so nothing is taken from it; restore it, or promote one of its BSCs".to_owned()
            }),
            status.is_full.then(|| Refusal::Full.to_string()),
            (status.role != Role::Member && !status.has_address)
                .then(|| "other nodes cannot dial this controller; set ADVERTISE".to_owned()),
            (has_no_bridge && info.partitions.iter().any(|it| it.in_ldap))
                .then(|| Refusal::NoBridge.to_string()),
            self.bridge.trouble.as_ref().map(|trouble| format!("LDAP: {trouble}")),
        ];
        info.problems = problems.into_iter().flatten().collect();
        Some(info)
    }
}

fn conclude(
    node: &Node,
    errand: &Errand,
    Outcome { result, node: other, .. }: Outcome,
) -> Result<Vec<u8>, Fault> {
    let other = if other.as_str().is_empty() { "its owner" } else { other.as_str() };
    let what = match errand {
        Errand::Find { query, .. } => {
            let stale = result.err().map(|_| {
                format!(
                    "no controller answered, not even {other}; this is what the node last learned"
                )
            });
            return list(node, query, None, stale);
        }
        Errand::Write { kind, name, .. } | Errand::Delete { kind, name } => {
            format!("{kind} {name:?}")
        }
        Errand::MoveToLdap { site: Some(site) } => format!("site {site:?}"),
        _ => "the enterprise".to_owned(),
    };
    let Err(refusal) = result else { return Ok(Vec::new()) };
    let kind = match refusal {
        Refusal::Unreachable => {
            let message = format!(
                "{what}: {other} cannot be reached, so nothing was changed; try again when `postroad status` shows it up"
            );
            return Err(Fault::Refused(ErrorKind::Other, message));
        }
        Refusal::Unanswered => ErrorKind::OutcomeUnknown,
        Refusal::Exists => ErrorKind::Exists,
        Refusal::NotFound => ErrorKind::NotFound,
        Refusal::Full => ErrorKind::Full,
        Refusal::Forbidden => ErrorKind::Forbidden,
        _ => ErrorKind::Invalid,
    };
    Err(Fault::Refused(kind, format!("{what}: {refusal}")))
}

fn key<'d>(object: &Object<'d>) -> (u8, &'d str, &'d str, Guid) {
    let kind = object.kind().map_or(0, |kind| kind as u8);
    (kind, object.get(Property::NODE), object.get(Property::NAME), object.id())
}

fn list(
    node: &Node,
    query: &ObjectQuery,
    after: Option<&ObjectInfo>,
    stale: Option<String>,
) -> Result<Vec<u8>, Fault> {
    let filter = filter_for(query)?;
    let after = after.map(|it| {
        let (kind, node) =
            (kind_named(&it.kind)? as u8, it.properties.get("node").map_or("", String::as_str));
        Ok::<_, Fault>((
            kind,
            node,
            it.name.as_str(),
            it.id.parse().map_err(|_| Fault::invalid("it is not a GUID"))?,
        ))
    });
    let after = after.transpose()?;
    // A node that has moved is in two sites for a while, and so are its queues.
    let is_current =
        |it: &Object| node.object(it.id()).is_some_and(|best| best.partition() == it.partition());
    let found =
        node.objects().filter(|it| filter.matches(it) && it.kind().is_some() && is_current(it));
    let mut found: Vec<_> =
        found.map(|it| (key(&it), it)).filter(|it| Some(it.0) > after).collect();
    found.sort_unstable_by_key(|it| it.0);

    // The site and the owner of each partition, from the sites' objects or a controller's own word.
    let sites = node.objects().filter(|it| it.kind() == Some(Kind::Site));
    let pec = node.directory_status().and_then(|status| status.pec).map(|pec| pec.as_str());
    let mut homes = BTreeMap::from([(PartitionId::ENTERPRISE, ("", pec))]);
    for site in sites {
        let name = site.get(Property::NAME);
        let owner =
            if site.get(Property::HOME).is_empty() { Some(site.get(Property::PSC)) } else { pec };
        homes.insert(PartitionId::of_site(name), (name, owner));
    }
    homes.extend(
        node.partitions().map(|it| (it.id, (it.site, it.owner.map(|owner| owner.as_str())))),
    );
    let describe = |(_, object): &(_, Object)| {
        let (mut info, (site, owner)) =
            (ObjectInfo::default(), homes.get(&object.partition()).copied().unwrap_or_default());
        info.kind = object.kind().map_or("", Kind::as_str).to_owned();
        (info.name, info.id) = (object.get(Property::NAME).to_owned(), object.id().to_string());
        (info.site, info.owner) =
            (Some(site.to_owned()).filter(|it| !it.is_empty()), owner.map(str::to_owned));
        let properties = object.properties().filter(|it| it.0 != Property::NAME);
        info.properties = properties
            .filter_map(|(which, text)| Some((which.name()?.to_owned(), text.to_owned())))
            .collect();
        info
    };
    let objects = found.iter().take(PAGE_OBJECTS).map(describe).collect();
    Ok(serde_json::to_vec(&Listed { objects, stale, is_last: found.len() <= PAGE_OBJECTS })
        .expect("it is plain data"))
}
