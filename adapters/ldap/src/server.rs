//! The server's side of a round.
//!
//! No name ever goes into a filter. A name goes into a DN through [`dn_escape`], and into attributes
//! as bytes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use ldap3::adapters::{Adapter, EntriesOnly, PagedResults};
use ldap3::{
    LdapConn, LdapConnSettings, LdapError, LdapResult, Mod, Scope, SearchEntry, dn_escape,
};
use postroad_core::Guid;
use postroad_core::directory::{Kind, PartitionId};

use crate::compare::{Rule, compare};
use crate::entry::{CLASSES, Entry, GUID, Item, attributes};
use crate::removals;
use crate::snapshot::{LocalObject, Partition, Round, Snapshot};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Below the 500 and the 1,000 that OpenLDAP and Active Directory allow by default.
const PAGE_ENTRIES: i32 = 200;
const OURS: &str = "(|(objectClass=postroadSite)(objectClass=postroadNode)\
    (objectClass=postroadQueue)(objectClass=postroadUser))";

/// Result codes, from RFC 4511.
mod code {
    pub const SIZE_LIMIT: u32 = 4;
    pub const ADMIN_LIMIT: u32 = 11;
    pub const UNDEFINED_TYPE: u32 = 17;
    pub const INVALID_SYNTAX: u32 = 21;
    pub const NO_SUCH_OBJECT: u32 = 32;
}

/// Why a round could not be done. Its text names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BridgeError(String);

fn failed(what: &str, error: &LdapError) -> BridgeError {
    let advice = match error {
        LdapError::LdapResult { result } => match result.rc {
            code::SIZE_LIMIT | code::ADMIN_LIMIT => {
                "; lift the server's size limit for this account"
            }
            code::UNDEFINED_TYPE | code::INVALID_SYNTAX => {
                "; load `postroad directory ldap-schema` there"
            }
            code::NO_SUCH_OBJECT => "; check that LDAP_BASE exists",
            _ => "",
        },
        _ => "",
    };
    BridgeError(format!("cannot {what}: {error}{advice}"))
}

/// An LDAP server, and where in it the directory goes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Server {
    /// `ldap://HOST[:PORT]` or `ldaps://HOST[:PORT]`.
    pub url: String,
    /// Whether to upgrade an `ldap://` connection to TLS.
    pub start_tls: bool,
    /// An entry that exists, under which the bridge makes its own.
    pub base: String,
    /// The account, or nothing to bind anonymously.
    pub bind_dn: String,
    /// The account's password.
    pub password: String,
}

/// The connection and the findings of one round.
struct Session<'s> {
    connection: LdapConn,
    base: &'s str,
    accepted: &'s BTreeSet<Guid>,
    round: Round,
}

impl Server {
    /// Writes the directory's changes to the server, and reads the edits that were made there.
    /// Edits that would remove much are held, unless their objects are among the `accepted`.
    pub fn synchronise(
        &self,
        snapshot: &Snapshot,
        accepted: &BTreeSet<Guid>,
    ) -> Result<Round, BridgeError> {
        let settings =
            LdapConnSettings::new().set_conn_timeout(TIMEOUT).set_starttls(self.start_tls);
        let mut connection = LdapConn::with_settings(settings, &self.url)
            .map_err(|error| failed(&format!("reach {}", self.url), &error))?;
        let bound = connection.with_timeout(TIMEOUT).simple_bind(&self.bind_dn, &self.password);
        bound
            .and_then(LdapResult::success)
            .map_err(|error| failed(&format!("bind as '{}'", self.bind_dn), &error))?;

        let mut session =
            Session { connection, base: &self.base, accepted, round: Round::default() };
        let resources = session.unit("resources", None);
        let mut sites = HashSet::new();
        let units = match session.list(&resources, "(objectClass=organizationalUnit)")? {
            Some(units) => units,
            None => session.make_unit("resources", &resources).map(|()| Vec::new())?,
        };
        for (id, part) in &snapshot.0 {
            sites.insert(part.site.clone());
            if part.is_whole {
                sites.extend(session.synchronise(*id, part)?);
            }
        }
        for unit in units {
            let attributes = unit.attrs.iter().filter(|(name, _)| name.eq_ignore_ascii_case("ou"));
            let mut names = attributes.flat_map(|(_, values)| values);
            if !names.any(|name| sites.contains(&name.to_ascii_uppercase())) {
                session.clear(&unit.dn)?;
            }
        }
        let _ = session.connection.with_timeout(TIMEOUT).unbind();
        Ok(session.round)
    }
}

impl Session<'_> {
    fn unit(&self, name: &str, parent: Option<&str>) -> String {
        format!("ou={},{}", dn_escape(name), parent.unwrap_or(self.base))
    }

    /// All the children that match, or `None` if there is no such parent. A search that is cut
    /// short is an error, since what it lacks would be taken for deleted.
    fn list(
        &mut self,
        parent: &str,
        filter: &str,
    ) -> Result<Option<Vec<SearchEntry>>, BridgeError> {
        let mut search = || {
            let adapters: Vec<Box<dyn Adapter<_, _>>> =
                vec![Box::new(EntriesOnly::new()), Box::new(PagedResults::new(PAGE_ENTRIES))];
            let connection = self.connection.with_timeout(TIMEOUT);
            let mut stream = connection.streaming_search_with(
                adapters,
                parent,
                Scope::OneLevel,
                filter,
                ["*"],
            )?;
            let mut entries = Vec::new();
            while let Some(entry) = stream.next()? {
                entries.push(SearchEntry::construct(entry));
            }
            match stream.result() {
                result if result.rc == code::NO_SUCH_OBJECT => Ok(None),
                result => result.success().map(|_| Some(entries)),
            }
        };
        search().map_err(|error| failed(&format!("search {parent}"), &error))
    }

    /// The name of the unit that holds this kind of a partition's objects, and its DN.
    fn home<'p>(&self, part: &'p Partition, kind: Kind) -> (&'p str, String) {
        match kind {
            Kind::Site => ("sites", self.unit("sites", None)),
            Kind::User => ("users", self.unit("users", None)),
            _ => (&part.site, self.unit(&part.site, Some(&self.unit("resources", None)))),
        }
    }

    fn make_unit(&mut self, name: &str, dn: &str) -> Result<(), BridgeError> {
        let values = vec![("objectClass", ["organizationalUnit"].into()), ("ou", [name].into())];
        let added =
            self.connection.with_timeout(TIMEOUT).add(dn, values).and_then(LdapResult::success);
        added.map(drop).map_err(|error| failed(&format!("add {dn}"), &error))
    }

    /// A partition's entries, or `None` if they cannot be compared until the next round.
    fn read(
        &mut self,
        id: PartitionId,
        part: &Partition,
    ) -> Result<Option<Vec<Entry>>, BridgeError> {
        let mut entries = Vec::new();
        let kinds: &[Kind] =
            if id == PartitionId::ENTERPRISE { &[Kind::Site, Kind::User] } else { &[Kind::Node] };
        for kind in kinds {
            let (name, dn) = self.home(part, *kind);
            let Some(found) = self.list(&dn, OURS)? else {
                // A unit that has vanished means that the server lost its data, not that the objects
                // were deleted. They are marked before the unit is made, in case the round is cut short.
                let was_there = |local: &LocalObject| {
                    let is_in_unit = |item: &Item| self.home(part, item.kind).1 == dn;
                    part.is_in_ldap
                        && part.is_exported
                        && !local.is_new
                        && local.item.as_ref().is_some_and(is_in_unit)
                };
                let lost = part.objects.iter().filter(|(_, local)| was_there(local));
                let lost: Vec<_> = lost.map(|(object, _)| (id, *object, true)).collect();
                if !lost.is_empty() {
                    self.round.unsent.extend(lost);
                    return Ok(None);
                }
                self.make_unit(name, &dn)?;
                continue;
            };
            for entry in found {
                let unreadable =
                    BridgeError(format!("cannot read the cn and class of {}", entry.dn));
                entries.push(Entry::read(entry).ok_or(unreadable)?);
            }
        }
        Ok(Some(entries))
    }

    /// Compares one partition and writes its changes. Returns the names of any sites that LDAP has.
    fn synchronise(
        &mut self,
        id: PartitionId,
        part: &Partition,
    ) -> Result<Vec<String>, BridgeError> {
        let Some(entries) = self.read(id, part)? else { return Ok(Vec::new()) };
        let sites = entries.iter().filter(|entry| entry.item.kind == Kind::Site);
        let sites = sites.map(|site| site.item.name.to_ascii_uppercase()).collect();
        let rule = if part.is_in_ldap && part.is_exported {
            Rule::Ldap
        } else if id == PartitionId::ENTERPRISE {
            Rule::Both
        } else {
            Rule::Directory
        };
        let mut found = compare(&part.objects, entries, rule);
        let mut refused = HashSet::new();
        for dn in &found.deletes {
            self.write("delete", dn, |connection| connection.delete(dn))?;
        }
        for (id, item) in &found.adds {
            if !self.add(&self.home(part, item.kind).1, *id, item)? {
                refused.insert(*id);
            }
        }
        for (Entry { dn, id, .. }, values) in &found.modifies {
            let replace = |(name, text): &(&'static str, String)| {
                let values = if text.is_empty() { HashSet::new() } else { [text.clone()].into() };
                Mod::Replace((*name).to_owned(), values)
            };
            let changes = values.iter().map(replace).collect();
            if !self.write("modify", dn, |connection| connection.modify(dn, changes))? {
                refused.insert(*id);
            }
        }
        if part.is_in_ldap {
            let changed =
                part.objects.iter().filter(|(id, local)| local.is_unsent != refused.contains(id));
            self.round
                .unsent
                .extend(changed.map(|(object, local)| (id, *object, !local.is_unsent)));
            let (held, reports) = removals::hold(&mut found.imports, &part.objects, self.accepted);
            self.round.held.extend(held);
            // The reports go first, since only the first few problems are shown.
            self.round.problems.splice(..0, reports);
            self.round.imports.push((id, part.number, found.imports));
        }
        self.round.problems.extend(found.problems);
        Ok(sites)
    }

    fn add(&mut self, unit: &str, id: Guid, item: &Item) -> Result<bool, BridgeError> {
        let dn = format!("cn={},{unit}", dn_escape(&item.name));
        let id = id.to_string();
        let class = CLASSES.iter().filter(|(kind, _)| *kind == item.kind);
        let class = class.map(|(_, class)| ("objectClass", *class));
        let own = attributes(item.kind).map(|(property, name, _)| (name, item.get(property)));
        let guid = (item.kind == Kind::Queue).then_some((GUID, id.as_str()));
        let all = class.chain([("cn", item.name.as_str())]).chain(own).chain(guid);
        let values = all
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name, [text].into()))
            .collect();
        self.write("add", &dn, |connection| connection.add(&dn, values))
    }

    /// Removes the unit of a site that is no more, unless it holds something else too.
    fn clear(&mut self, unit: &str) -> Result<(), BridgeError> {
        let entries =
            self.list(unit, OURS)?.unwrap_or_default().into_iter().filter_map(Entry::read);
        let mut deletes = compare(&BTreeMap::new(), entries.collect(), Rule::Directory).deletes;
        deletes.push(unit.to_owned());
        deletes.iter().try_for_each(|dn| {
            self.write("delete", dn, |connection| connection.delete(dn)).map(drop)
        })
    }

    /// Makes one change, and says whether the server accepted it. A refusal is reported as a problem,
    /// and the round goes on.
    fn write(
        &mut self,
        verb: &str,
        dn: &str,
        operation: impl FnOnce(&mut LdapConn) -> Result<LdapResult, LdapError>,
    ) -> Result<bool, BridgeError> {
        let explain = |error| failed(&format!("{verb} {dn}"), &error);
        let answer = operation(self.connection.with_timeout(TIMEOUT)).map_err(explain)?;
        match answer.success() {
            Ok(_) => Ok(true),
            Err(error) => {
                self.round.problems.push(explain(error).0);
                Ok(false)
            }
        }
    }
}
