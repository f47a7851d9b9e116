//! Running the bridge to LDAP: a round at a time, each on a thread of its own.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use postroad_core::{Error, Guid, Node};
use postroad_ldap::{Round, Server, Snapshot};
use tokio::time::Instant;

use super::Wakeups;
use crate::Config;

/// `status` and the log name this many problems, and count the rest.
const PROBLEMS_SHOWN: usize = 3;

#[derive(Default)]
pub(super) struct Bridge {
    /// When the next round is due, unless one is running or there is no server.
    pub due: Option<Instant>,
    running: Option<mpsc::Receiver<Result<Round, String>>>,
    /// What was wrong in the last round.
    pub trouble: Option<String>,
    /// The objects whose removal the last whole round held back.
    held: BTreeSet<Guid>,
    /// The objects whose removal the owner has accepted, until a round has dealt with them.
    accepted: BTreeSet<Guid>,
}

/// It is read for each round, so a new password needs no restart.
fn password(path: &Path) -> Result<String, String> {
    let text = postroad_text::read_file(path)
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let password = text.lines().next().filter(|line| !line.is_empty());
    password.map(str::to_owned).ok_or_else(|| format!("{} holds no password", path.display()))
}

impl Bridge {
    pub fn new(config: &Config) -> Self {
        Self { due: (!config.directory.ldap.url.is_empty()).then(Instant::now), ..Self::default() }
    }

    /// Lets the next round remove what is held now, and nothing that vanishes later. Says whether
    /// anything is held.
    pub fn accept_deletes(&mut self) -> bool {
        self.accepted.extend(&self.held);
        self.due = self.due.map(|_| Instant::now());
        !self.held.is_empty()
    }

    /// Starts a round if one is due. Nothing may be staged.
    pub fn start(&mut self, node: &Node, config: &Config, wakeups: &Arc<Wakeups>, now: Instant) {
        if self.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let Some(snapshot) = Snapshot::take(node) else {
            return self.rest(None, config);
        };
        let (ldap, wakeups, (sender, receiver)) =
            (config.directory.ldap.clone(), wakeups.clone(), mpsc::channel());
        let password_file = ldap.password_file.map(|path| config.dir.join(path));
        let accepted = self.accepted.clone();
        let round = move || {
            let mut server = Server::default();
            server.password = password_file.as_deref().map_or(Ok(String::new()), password)?;
            (server.url, server.start_tls) = (ldap.url, ldap.start_tls);
            (server.base, server.bind_dn) = (ldap.base, ldap.bind_dn);
            server.synchronise(&snapshot, &accepted).map_err(|error| error.to_string())
        };
        let thread = std::thread::Builder::new().name("postroad-ldap".into()).spawn(move || {
            // The library panics at some answers that it cannot parse.
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(round));
            let _ =
                sender.send(result.unwrap_or(Err("the server's answer is not LDAP".to_owned())));
            wakeups.wake_engine();
        });
        match thread {
            Ok(_) => self.running = Some(receiver),
            Err(error) => self.rest(Some(error.to_string()), config),
        }
    }

    /// Stages what a round has found, if one has ended.
    pub fn finish(&mut self, node: &mut Node, config: &Config) -> Result<(), Error> {
        let Some(result) = self.running.as_ref().and_then(|running| running.try_recv().ok()) else {
            return Ok(());
        };
        let mut problems = match result.map(|round| round.apply(node)) {
            Ok(Err(Error::Storage)) => return Err(Error::Storage),
            Ok(Err(error)) => vec![error.to_string()],
            Ok(Ok(applied)) => {
                for (kind, name) in &applied.deleted {
                    tracing::warn!(
                        "LDAP no longer has the {} {name:?}, so it is deleted",
                        kind.as_str()
                    );
                }
                self.accepted
                    .retain(|id| applied.held.contains(id) || applied.postponed.contains(id));
                self.held = applied.held;
                applied.problems
            }
            Err(cause) => vec![cause],
        };
        if problems.len() > PROBLEMS_SHOWN {
            let more = problems.split_off(PROBLEMS_SHOWN).len();
            problems.push(format!("and {more} more"));
        }
        self.rest((!problems.is_empty()).then(|| problems.join("; ")), config);
        Ok(())
    }

    fn rest(&mut self, trouble: Option<String>, config: &Config) {
        match &trouble {
            _ if trouble == self.trouble => {}
            Some(trouble) => tracing::warn!("LDAP: {trouble}"),
            None => tracing::info!("LDAP is in step again"),
        }
        let pause = Duration::from_millis(config.directory.ldap_interval_ms());
        self.due = Some(Instant::now() + pause);
        self.running = None;
        self.trouble = trouble;
    }
}
