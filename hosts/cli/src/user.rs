//! `postroad user`.

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{Client, ObjectInfo, ObjectKind, ObjectQuery, ObjectSettings};
use postroad_core::access::{Grants, GrantsError};
use serde_json::{Value, json};

use crate::{Common, directory, show};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Create a user, and print its token, which cannot be shown again
    Create(Settings),
    /// Change a user; --allow replaces all its permissions, and empty text takes a property away
    Set(Settings),
    /// Print a new token for a user, in place of the old
    Token { name: String },
    /// Delete a user, and close its connections
    Delete { name: String },
    /// List the users
    List,
}

#[derive(Args)]
struct Settings {
    name: String,
    /// send:QUEUE, receive:QUEUE, manage:QUEUE, history:read, history:write, status, monitor, admin, remote:NODE:PERMISSION or none
    #[arg(long, value_name = "PERMISSIONS", value_parser = grants)]
    allow: Vec<String>,
    /// In a directory, a description, such as a full name
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// In a directory, an email address
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
}

pub fn grants(text: &str) -> Result<String, GrantsError> {
    Grants::new(text).map(|_| text.to_owned())
}

impl Settings {
    fn for_client(&self) -> ObjectSettings {
        let mut settings = ObjectSettings::default();
        settings.label = self.label.clone();
        settings.email = self.email.clone();
        settings.allow = if self.allow.is_empty() { None } else { Some(self.allow.join(",")) };
        settings
    }
}

async fn act(client: &mut Client, action: Action) -> Result<(Value, String)> {
    let with_token = |name, token: String| (json!({ "name": name, "token": token }), token);
    Ok(match action {
        Action::Create(new_user) => with_token(
            &new_user.name,
            client.create_user(&new_user.name, &new_user.for_client()).await?,
        ),
        Action::Token { name } => with_token(&name, client.replace_token(&name).await?),
        Action::Set(changes) => {
            client.configure_object(ObjectKind::User, &changes.name, &changes.for_client()).await?;
            directory::done("changed", "user", &changes.name)
        }
        Action::Delete { name } => {
            client.delete_object(ObjectKind::User, &name).await?;
            directory::done("deleted", "user", &name)
        }
        Action::List => {
            let mut query = ObjectQuery::default();
            query.kind = Some(ObjectKind::User);
            let users = directory::find(client, &query).await?;
            let row = |user: &ObjectInfo| {
                [
                    show::plain(&user.name),
                    directory::property(user, "allow"),
                    directory::property(user, "label"),
                ]
            };
            (json!(users), show::titled(["USER", "ALLOW", "LABEL"], users.iter().map(row)))
        }
    })
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = match action {
        Action::List => common.connect().await?,
        _ => common.connect_as_owner().await?,
    };
    let (value, text) = act(&mut client, action).await?;
    show::report(common.json, &value, &text)
}
