//! `postroad directory`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{
    Client, DirectoryInfo, DirectoryRole, ObjectInfo, ObjectKind, ObjectQuery, ObjectSettings,
    PartitionInfo,
};
use postroad_core::NodeName;
use serde_json::{Value, json};

use crate::{Common, show};

/// How long a change to a public queue waits to see it registered.
const REGISTRATION_POLLS: u32 = 100;
const POLL_PAUSE: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// List the sites, nodes, public queues and users
    List {
        /// Only these
        #[arg(long, value_parser = ["site", "node", "queue", "user"])]
        kind: Option<String>,
    },
    /// Find public queues; each text must match whole, in any letter case
    Find {
        /// The queue's name
        #[arg(long)]
        name: Option<String>,
        /// The queue's label
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
        /// The queue's type
        #[arg(long = "type", value_name = "TEXT")]
        queue_type: Option<String>,
        /// The node that it is on
        #[arg(long, value_name = "NAME")]
        on: Option<NodeName>,
    },
    /// Create, change and delete sites
    #[command(subcommand)]
    Site(Edit),
    /// Remove nodes that are gone for good
    #[command(subcommand)]
    Node(NodeAction),
    /// Make this BSC its site's PSC, and fence the old one
    Promote,
    /// Move the enterprise's objects to LDAP, or after them a site's
    MoveToLdap { site: Option<String> },
    /// At the PEC, make the deletes that are held because so much had vanished from LDAP at once
    AcceptDeletes,
    /// Print the schema that the LDAP server needs
    LdapSchema,
}

#[derive(Subcommand)]
enum Edit {
    /// Create one
    Create {
        name: String,
        #[command(flatten)]
        flags: SiteFlags,
    },
    /// Change its properties; empty text takes one away
    Set {
        name: String,
        #[command(flatten)]
        flags: SiteFlags,
    },
    /// Delete it
    Delete { name: String },
}

#[derive(Subcommand)]
enum NodeAction {
    /// Delete a node's entry and those of its queues
    Delete { name: NodeName },
}

#[derive(Args)]
struct SiteFlags {
    /// A description
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// The node that is to be its first PSC
    #[arg(long, value_name = "NAME")]
    psc: Option<NodeName>,
}

impl From<SiteFlags> for ObjectSettings {
    fn from(flags: SiteFlags) -> Self {
        let mut settings = Self::default();
        settings.label = flags.label;
        settings.psc = flags.psc.map(|psc| psc.to_string());
        settings
    }
}

pub fn done(verb: &str, kind: &str, name: &str) -> (Value, String) {
    (json!({ "kind": kind, "name": name, "result": verb }), format!("{verb} {kind} {name}"))
}

async fn edit_site(client: &mut Client, edit: Edit) -> Result<(Value, String)> {
    let (result, verb, name) = match edit {
        Edit::Create { name, flags } => {
            (client.create_object(ObjectKind::Site, &name, &flags.into()).await, "created", name)
        }
        Edit::Set { name, flags } => {
            (client.configure_object(ObjectKind::Site, &name, &flags.into()).await, "changed", name)
        }
        Edit::Delete { name } => {
            (client.delete_object(ObjectKind::Site, &name).await, "deleted", name)
        }
    };
    Ok(result.map(|()| done(verb, "site", &name))?)
}

pub async fn find(client: &mut Client, query: &ObjectQuery) -> Result<Vec<ObjectInfo>> {
    let found = client.find_objects(query).await?;
    found.stale.iter().for_each(|stale| eprintln!("warning: {stale}"));
    Ok(found.objects)
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    if matches!(action, Action::LdapSchema) {
        return Ok(show::print(postroad_desktop::LDAP_SCHEMA.trim_end())?);
    }
    let mut client = match action {
        Action::List { .. } | Action::Find { .. } => common.connect().await?,
        _ => common.connect_as_owner().await?,
    };
    let mut query = ObjectQuery::default();
    let (value, text) = match action {
        Action::List { kind } => {
            query.kind = kind.as_deref().map(ObjectKind::from);
            let objects = find(&mut client, &query).await?;
            (
                json!(objects),
                show::titled(
                    ["KIND", "NAME", "SITE", "OWNER", "PROPERTIES"],
                    objects.iter().map(list_row),
                ),
            )
        }
        Action::Find { name, label, queue_type, on } => {
            query.kind = Some(ObjectKind::Queue);
            query.node = on.map(|node| node.to_string());
            query.name = name;
            query.label = label;
            query.queue_type = queue_type;
            let queues = find(&mut client, &query).await?;
            let row = |object: &ObjectInfo| {
                [
                    path(object),
                    format!("PUBLIC={}", object.id),
                    property(object, "type"),
                    property(object, "label"),
                ]
            };
            (
                json!(queues),
                show::titled(["QUEUE", "FORMAT NAME", "TYPE", "LABEL"], queues.iter().map(row)),
            )
        }
        Action::Site(action) => edit_site(&mut client, action).await?,
        Action::Node(NodeAction::Delete { name }) => {
            client.delete_object(ObjectKind::Node, name.as_str()).await?;
            done("deleted", "node", name.as_str())
        }
        Action::Promote => {
            client.promote().await?;
            let status = client.status().await?;
            let directory = status.directory.unwrap_or_default();
            (json!(directory), format!("{} is now the {}", status.name, standing(&directory)))
        }
        Action::MoveToLdap { site } => {
            client.move_to_ldap(site.as_deref()).await?;
            let what =
                site.as_ref().map_or("the enterprise".to_owned(), |site| format!("site {site}"));
            (
                json!({ "site": site }),
                format!(
                    "{what} is edited in LDAP from now on; `postroad status` on the PEC shows any trouble"
                ),
            )
        }
        Action::AcceptDeletes => {
            client.accept_deletes().await?;
            (json!({ "result": "accepted" }), "the deletes are made in the next round".to_owned())
        }
        Action::LdapSchema => unreachable!("it needs no node"),
    };
    show::report(common.json, &value, &text)
}

pub fn property(object: &ObjectInfo, name: &str) -> String {
    object.properties.get(name).map_or(String::new(), |text| show::plain(text))
}

fn path(object: &ObjectInfo) -> String {
    show::plain(
        &object
            .properties
            .get("node")
            .map_or(object.name.clone(), |node| format!("{node}/{}", object.name)),
    )
}

fn list_row(object: &ObjectInfo) -> [String; 5] {
    let shown = object
        .properties
        .iter()
        .filter(|property| !["node", "store", "key"].contains(&property.0.as_str()));
    let quoted = |(name, text): (_, &String)| {
        if text.contains([' ', '"']) {
            format!("{name}={text:?}")
        } else {
            format!("{name}={}", show::plain(text))
        }
    };
    let mut properties = Vec::new();
    if object.kind == ObjectKind::Queue {
        properties.push(format!("guid={}", object.id));
    }
    properties.extend(shown.map(quoted));
    let [site, owner] =
        [&object.site, &object.owner].map(|name| name.clone().unwrap_or("-".to_owned()));
    [object.kind.to_string(), path(object), site, owner, properties.join(" ")]
}

fn standing(directory: &DirectoryInfo) -> String {
    let role = if directory.role == DirectoryRole::Member {
        "member".to_owned()
    } else {
        directory.role.as_str().to_uppercase()
    };
    directory
        .site
        .as_ref()
        .map_or(format!("{role}, with no site yet"), |site| format!("{role} of site {site}"))
}

/// The directory's part of `status`.
pub fn describe(directory: &DirectoryInfo) -> String {
    let DirectoryInfo { role, psc, fenced, registered, .. } = directory;
    let mut first = format!("directory: {}", standing(directory));
    if directory.site.is_none() {
        first += &format!("; waiting for {psc}");
    } else if !["pec", "psc"].contains(&role.as_str()) {
        first += &format!("; its PSC is {psc}");
    }
    first += if *fenced { ", which was promoted in its place, so this one is fenced" } else { "" };
    first += if *registered { "" } else { "; not yet registered" };
    let pairs = directory
        .unreachable
        .iter()
        .map(|[one, other]| format!("directory: {one} and {other} cannot reach each other"));
    let problems =
        directory.problems.iter().map(|problem| format!("directory: {}", show::plain(problem)));
    let row = |partition: &PartitionInfo| {
        let owner = partition.owner.clone().unwrap_or("-".to_owned())
            + if partition.in_ldap { " (LDAP)" } else { "" };
        let site = partition.site.clone().unwrap_or("(enterprise)".to_owned());
        [
            site,
            owner,
            format!("{:08x}.{}", partition.term, partition.number),
            partition.behind.to_string(),
        ]
    };
    let table = show::titled(
        ["SITE", "OWNER", "LAST CHANGE", "BEHIND"],
        directory.partitions.iter().map(row),
    );
    let table = if directory.partitions.is_empty() { None } else { Some(table) };
    [first].into_iter().chain(pairs).chain(problems).chain(table).collect::<Vec<_>>().join("\n")
}

/// After a change to a public queue, waits a moment for the directory to have it, or says why not.
pub async fn await_registration(client: &mut Client) -> Result<()> {
    for _ in 0..REGISTRATION_POLLS {
        match client.directory_status().await? {
            None => {
                eprintln!(
                    "note: this node has no directory; start it with --controller to register its public queues"
                );
                return Ok(());
            }
            Some(directory) if directory.registered => return Ok(()),
            Some(_) => tokio::time::sleep(POLL_PAUSE).await,
        }
    }
    eprintln!("note: the directory will have it when the site's controller can be reached");
    Ok(())
}
