//! Running the bridge to LDAP: a round at a time, each on a thread of its own.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use postroad_core::{Error, Guid, Node};
use postroad_ldap::{Round, Server, Snapshot};

use crate::Config;
use crate::config::LdapConfig;
use crate::reactor::Wakeups;

/// `status` and the log name this many problems, and count the rest.
const PROBLEMS_SHOWN: usize = 3;

enum State {
    Unconfigured,
    /// The next round is due at this time.
    Resting(Instant),
    Running(mpsc::Receiver<Result<Round, String>>),
}

pub(crate) struct LdapBridge {
    config: LdapConfig,
    interval: Duration,
    wakeups: Arc<Wakeups>,
    state: State,
    /// The settings have changed since the round that is running began.
    is_round_outdated: bool,
    /// What was wrong in the last round.
    problem: Option<String>,
    /// The objects whose removal the last whole round held back.
    held: BTreeSet<Guid>,
    /// The objects whose removal the owner has accepted, until a round has dealt with them.
    accepted: BTreeSet<Guid>,
}

/// The password is read for each round, so a new one needs no restart.
fn read_password(path: &Path) -> Result<String, String> {
    let text = postroad_text::read_file(path)
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    let password = text.lines().next().filter(|line| !line.is_empty());
    password.map(str::to_owned).ok_or_else(|| format!("{} holds no password", path.display()))
}

fn run_round(
    config: LdapConfig,
    snapshot: &Snapshot,
    accepted: &BTreeSet<Guid>,
) -> Result<Round, String> {
    let mut server = Server::default();
    if let Some(path) = &config.password_file {
        server.password = read_password(path)?;
    }
    server.url = config.url;
    server.start_tls = config.start_tls;
    server.base = config.base;
    server.bind_dn = config.bind_dn;
    // The library panics at some answers that it cannot parse.
    match std::panic::catch_unwind(AssertUnwindSafe(|| server.synchronise(snapshot, accepted))) {
        Ok(round) => round.map_err(|error| error.to_string()),
        Err(_) => Err("the server's answer is not LDAP".to_owned()),
    }
}

impl LdapBridge {
    pub fn new(config: &Config, wakeups: Arc<Wakeups>) -> Self {
        let mut bridge = Self {
            config: LdapConfig::default(),
            interval: Duration::ZERO,
            wakeups,
            state: State::Unconfigured,
            is_round_outdated: false,
            problem: None,
            held: BTreeSet::new(),
            accepted: BTreeSet::new(),
        };
        bridge.configure(config);
        bridge
    }

    /// Takes settings. If they are new, a round with them begins as soon as none is running.
    pub fn configure(&mut self, config: &Config) {
        let mut ldap = config.directory.ldap.clone();
        ldap.password_file = ldap.password_file.map(|path| config.dir.join(path));
        self.interval = Duration::from_millis(config.directory.ldap_interval_ms());
        if ldap == self.config {
            return;
        }
        self.config = ldap;
        match self.state {
            State::Running(_) => self.is_round_outdated = true,
            State::Unconfigured | State::Resting(_) => self.begin_afresh(),
        }
    }

    /// Forgets what the rounds under earlier settings have found.
    fn begin_afresh(&mut self) {
        self.state =
            if self.is_configured() { State::Resting(Instant::now()) } else { State::Unconfigured };
        self.is_round_outdated = false;
        self.problem = None;
        self.held.clear();
        self.accepted.clear();
    }

    pub fn is_configured(&self) -> bool {
        !self.config.url.is_empty()
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Resting(due) => Some(due),
            State::Unconfigured | State::Running(_) => None,
        }
    }

    /// Lets the next round remove what is held now, and nothing that vanishes later. Says whether
    /// anything is held.
    pub fn accept_deletes(&mut self) -> bool {
        self.accepted.extend(&self.held);
        if let State::Resting(due) = &mut self.state {
            *due = Instant::now();
        }
        !self.held.is_empty()
    }

    /// Starts a round if one is due. Nothing may be staged.
    pub fn start_round(&mut self, node: &Node, now: Instant) {
        if self.deadline().is_none_or(|due| due > now) {
            return;
        }
        // The copy that has taken this node's place keeps LDAP in step.
        if node.is_superseded() {
            return self.rest(None);
        }
        let Some(snapshot) = Snapshot::take(node) else { return self.rest(None) };
        let config = self.config.clone();
        let accepted = self.accepted.clone();
        let wakeups = self.wakeups.clone();
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("postroad-ldap".into()).spawn(move || {
            // Nobody listens once the node has stopped.
            let _ = sender.send(run_round(config, &snapshot, &accepted));
            wakeups.wake_reactor();
        });
        match thread {
            Ok(_) => self.state = State::Running(receiver),
            Err(error) => self.rest(Some(error.to_string())),
        }
    }

    /// Stages what a round has found, if one has ended.
    pub fn finish_round(&mut self, node: &mut Node) -> Result<(), Error> {
        let State::Running(running) = &self.state else { return Ok(()) };
        let Ok(result) = running.try_recv() else { return Ok(()) };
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
        self.rest(if problems.is_empty() { None } else { Some(problems.join("; ")) });
        if self.is_round_outdated {
            self.begin_afresh();
        }
        Ok(())
    }

    fn rest(&mut self, problem: Option<String>) {
        match &problem {
            _ if problem == self.problem => {}
            Some(problem) => tracing::warn!("LDAP: {problem}"),
            None => tracing::info!("LDAP is in step again"),
        }
        self.state = State::Resting(Instant::now() + self.interval);
        self.problem = problem;
    }
}
