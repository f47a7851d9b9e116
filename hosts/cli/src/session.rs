//! `postroad session`.

use anyhow::Result;
use clap::{Args, Subcommand};
use postroad_client::{SessionInfo, TopicsInfo};
use serde_json::json;

use crate::{Common, show, topics};

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// List the sessions, with what waits for each and what each has lost
    List,
    /// End some of a session's subscriptions; it keeps the messages that it has
    Unsubscribe {
        /// The session's name
        name: String,
        /// A filter, as it was subscribed to
        #[arg(required = true, value_name = "FILTER", value_parser = topics::filter)]
        filters: Vec<String>,
    },
    /// Delete a session, with its subscriptions and its messages
    Delete {
        /// The session's name, which in MQTT is the client's identifier
        name: String,
        /// Whose session it is, if not your own
        #[arg(long)]
        user: Option<String>,
    },
}

pub async fn run(Arguments { action, common }: Arguments) -> Result<()> {
    let mut client = common.connect().await?;
    match action {
        Action::List => {
            let sessions = client.sessions().await?;
            show::report(common.json, &sessions, &table(&sessions))
        }
        Action::Unsubscribe { name, filters } => {
            let filters: Vec<_> = filters.iter().map(String::as_str).collect();
            Ok(client.unsubscribe(&name, &filters).await?)
        }
        Action::Delete { name, user } => {
            let removed = client.delete_session(&name, user.as_deref()).await?;
            let text =
                format!("deleted session {}, with {}", show::plain(&name), show::messages(removed));
            show::report(common.json, &json!({ "removed": removed }), &text)
        }
    }
}

fn table(sessions: &[SessionInfo]) -> String {
    let rows = sessions.iter().map(|session| {
        let mut filters = session.filters.join(" ");
        if let more @ 1.. = session.subscriptions.saturating_sub(session.filters.len() as u64) {
            filters += &format!(" and {more} more");
        }
        [
            show::plain(&session.name),
            if session.user.is_empty() { "-".to_owned() } else { session.user.clone() },
            if session.persistent { "persistent" } else { "clean" }.to_owned(),
            match session.away_ms {
                _ if session.connected => "connected".to_owned(),
                Some(ms) => format!("away {}", show::age(Some(ms))),
                None => "-".to_owned(),
            },
            session.messages.to_string(),
            show::size(session.bytes),
            session.dropped.to_string(),
            show::plain(&filters),
        ]
    });
    let titles = ["SESSION", "USER", "KIND", "CLIENT", "MESSAGES", "SIZE", "DROPPED", "FILTERS"];
    show::table([titles.map(String::from)].into_iter().chain(rows))
}

/// The status's line about topics, if the node has had any use for them.
pub fn summary(topics: &TopicsInfo) -> Option<String> {
    let TopicsInfo {
        sessions,
        connected,
        messages,
        retained,
        published,
        refused,
        dropped,
        unreadable,
        ..
    } = *topics;
    (sessions + retained + published + refused > 0).then(|| {
        format!(
            "topics: sessions {sessions}, MQTT clients {connected}, waiting {messages} in {} of {}, retained \
             {retained}, published {published}, refused {refused}, dropped {dropped}, unreadable {unreadable}",
            show::size(topics.bytes),
            show::size(topics.bytes_max),
        )
    })
}
