//! The loop that joins one mounted node to its sockets.
//!
//! It all runs on the node's own thread, since handing a request to another costs more than the
//! request. Each turn reads every ready connection, commits once, and only then writes. So all who
//! are sending share each sync, and no answer can leave before what it promises is durable.

mod backup;
mod bridge;
mod buffers;
mod client;
mod commands;
mod connection;
mod delivering;
mod describe;
mod dialler;
mod directory;
mod door;
mod fault;
mod gate;
mod health;
mod history;
mod moving;
mod owner;
mod pairing;
mod peers;
mod sending;
mod stomp;
mod users;
mod vigil;
mod waiting;

pub(crate) use connection::Wakeups;
pub(crate) use door::{DESCRIPTORS_WANTED, Listening};
pub(crate) use history::{drop_ballast_if_full, prepare_readers};

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use postroad_client::ErrorKind;
use postroad_core::{Consumer, Error, LinkOptions, Node};
use postroad_std::{Folder, SystemClock, system_random};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};

use crate::Config;
use client::Session;
use connection::{Connection, Role};

/// After reading this much at once, look for more before committing, up to the second.
const BURST_BYTES_MIN: usize = 24 * 1024;
const GROUP_BYTES_MAX: usize = 2 << 20;

pub(crate) struct Engine<'e, 'a> {
    node: Node<'a>,
    clock: &'a SystemClock,
    config: &'e Config,
    folder: &'e Folder,
    listening: &'e Listening,
    wakeups: Arc<Wakeups>,
    /// Lets a client tell that the store has been mounted again.
    mount: u64,
    /// By token. A client's token is also its number as a consumer.
    connections: Vec<Option<Connection>>,
    /// Those to read, to give to the node, or to write in this turn.
    active: BTreeSet<usize>,
    /// Clients that wait for a message, longest first.
    waiting: VecDeque<usize>,
    arrivals_seen: u64,
    large_batch_wanted: bool,
    /// What has been read since the last commit.
    gathered_bytes: usize,
    links: BTreeSet<usize>,
    /// STOMP's connections, with the one that was last given a message last.
    stomps: Vec<usize>,
    dialler: dialler::Dialler,
    door: door::Door,
    gate: gate::Gate,
    /// Why the last invitation that this node was given came to nothing.
    join_refusal: Option<String>,
    damage: VecDeque<String>,
    transmit_buffer: Vec<u8>,
    backup: Option<backup::Backup>,
    follower: history::Follower,
    errands: directory::Errands,
    bridge: bridge::Bridge,
    vigil: vigil::Vigil,
}

impl<'e, 'a> Engine<'e, 'a> {
    pub fn new(
        mut node: Node<'a>,
        clock: &'a SystemClock,
        config: &'e Config,
        folder: &'e Folder,
        listening: &'e Listening,
        wakeups: Arc<Wakeups>,
    ) -> Result<Self, Error> {
        history::load_queues(&mut node, &config.dir)?;
        Ok(Self {
            follower: history::Follower::new(&mut node, config, wakeups.clone()),
            dialler: dialler::Dialler::new(&mut node, config)?,
            errands: directory::Errands::new(&node),
            bridge: bridge::Bridge::new(config),
            vigil: vigil::Vigil::new(),
            node,
            clock,
            config,
            folder,
            listening,
            wakeups,
            mount: system_random(),
            connections: Vec::new(),
            active: BTreeSet::new(),
            waiting: VecDeque::new(),
            arrivals_seen: 0,
            large_batch_wanted: false,
            gathered_bytes: 0,
            links: BTreeSet::new(),
            stomps: Vec::new(),
            door: door::Door::new(listening),
            gate: gate::Gate::default(),
            join_refusal: None,
            damage: listening.damage.clone().into(),
            backup: None,
            transmit_buffer: vec![0; peers::TRANSMIT_BYTES],
        })
    }

    pub fn node(&self) -> &Node<'a> {
        &self.node
    }

    /// Serves until told to stop, or until the storage fails.
    pub async fn run(&mut self, stop: &mut oneshot::Receiver<()>) -> Result<(), Error> {
        let mut timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        loop {
            let round = poll_fn(|context| {
                if Pin::new(&mut *stop).poll(context).is_ready() {
                    return Poll::Ready(Ok::<_, Error>(false));
                }
                let busy =
                    self.turn(context)? || self.vigil.is_kept() || self.is_due(&mut timer, context);
                if busy { Poll::Ready(Ok(true)) } else { Poll::Pending }
            });
            // One turn serves every connection, so tokio's budget for a task does not apply.
            if !tokio::task::unconstrained(round).await? {
                self.finish_subscriptions()?;
                history::save_queues(&mut self.node, &self.config.dir)?;
                self.follower.stop(&mut self.node)?;
                return self.node.stop();
            }
            tokio::task::yield_now().await;
        }
    }

    /// Tells the clients why there will be no more answers.
    pub fn close(self, reason: &str) {
        for mut connection in self.connections.into_iter().flatten() {
            if connection.role.session().is_some() {
                connection.output.truncate(connection.committed);
                connection.hang_up(ErrorKind::Unavailable, reason);
                connection.flush();
            }
        }
    }

    /// Returns whether there is more to do at once.
    fn turn(&mut self, context: &mut Context) -> Result<bool, Error> {
        let now = Instant::now();
        self.accept(context, now);
        self.dial(context, now);
        self.backup.take_if(|backup| backup.deadline <= now);
        self.wakeups.drain_into(&mut self.active, context.waker());
        let (mut active, before) = (std::mem::take(&mut self.active), self.gathered_bytes);
        for &token in &active {
            self.take_input(token)?;
        }
        // While that was staged more of the burst may have come, and it can share the syncs.
        if self.gathered_bytes - before >= BURST_BYTES_MIN && self.gathered_bytes < GROUP_BYTES_MAX
        {
            self.active.append(&mut active);
            return Ok(true);
        }
        let has_read = std::mem::take(&mut self.gathered_bytes) > 0;
        self.hear_database(now, &mut active)?;
        self.bridge.finish(&mut self.node, self.config)?;
        self.review_users();
        let arrivals = self.node.arrivals();
        // A consumer's next batch can be made ready while its last is being made durable.
        if std::mem::take(&mut self.large_batch_wanted) && !self.node.poll_commit()? {
            self.serve_waiting(now, &mut active)?;
        }
        self.node.commit()?;
        self.bridge.start(&self.node, self.config, &self.wakeups, now);
        let committed = self.node.arrivals() != arrivals || arrivals != self.arrivals_seen;
        self.serve_waiting(now, &mut active)?;
        self.serve_subscriptions(&mut active)?;
        self.beat(now, &mut active);
        self.see_off(now, &mut active);
        for &token in &active {
            self.flush(token);
        }
        self.tend_buffers(now);
        // A link transmits nothing while anything is staged, as dead letters found above may be.
        self.node.commit()?;
        let transmitted = self.transmit()?;
        self.follower.feed(&mut self.node, now)?;
        let worked = self.node.work()?;
        self.end_errands()?;
        self.log_events();
        if has_read {
            self.vigil.note(now);
        }
        if worked || transmitted || committed {
            self.retry_links();
        }
        Ok(worked
            || transmitted
            || !self.active.is_empty()
            || self.node.arrivals() != self.arrivals_seen)
    }

    /// Sets the timer for the next deadline, and says whether that has come.
    fn is_due(&mut self, timer: &mut Pin<Box<Sleep>>, context: &mut Context) -> bool {
        let node = self
            .node
            .idle_ms()
            .and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
        let waits = self.waiting.iter().filter_map(|token| self.session(*token)?.deadline());
        let backup = self.backup.as_ref().map(|backup| backup.deadline);
        let (dialler, follower) = (self.dialler.deadline(), self.follower.deadline());
        let deadline = [node, self.door.deadline(), backup, dialler, follower, self.bridge.due]
            .into_iter()
            .flatten()
            .chain(waits)
            .chain(self.stomps.iter().filter_map(|token| {
                match &self.connections[*token].as_ref()?.role {
                    Role::Stomp(stomp) => stomp.deadline(),
                    _ => None,
                }
            }))
            .min();
        let Some(deadline) = deadline else { return false };
        // Waking early is harmless, and cheaper than moving the timer on every turn.
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(context).is_ready()
    }

    fn session(&self, token: usize) -> Option<&Session> {
        self.connections[token].as_ref()?.role.session()
    }

    fn drop_connection(&mut self, token: usize) {
        let Some(mut connection) = self.connections[token].take() else { return };
        self.door.forget(token, &connection);
        match connection.role {
            Role::Unknown => {}
            Role::Client(_) => {
                self.node.release_all(Consumer(token as u32));
                self.backup.take_if(|backup| backup.token == token);
                self.waiting.retain(|waiter| *waiter != token);
            }
            Role::Stomp(ref mut stomp) => {
                stomp.auto.close(&mut self.node);
                self.node.release_all(Consumer(token as u32));
                self.stomps.retain(|other| *other != token);
                self.door.see_out(connection);
            }
            Role::Link(link) => self.drop_link(token, link, &connection.from),
        }
    }

    fn link_options(&self, is_local: bool) -> LinkOptions {
        let mut options = LinkOptions::default();
        options.is_trusted = self.config.access.trusts_link(is_local);
        // So that a peer goes on sending one group while the last is being synced.
        options.window_bytes = 2 * GROUP_BYTES_MAX as u32;
        (options.keep_alive_ms, options.timeout_ms) =
            (self.config.keep_alive_ms, self.config.link_timeout_ms);
        options
    }

    fn take_input(&mut self, token: usize) -> Result<(), Error> {
        let Some(connection) = &mut self.connections[token] else { return Ok(()) };
        if self.door.buffers.is_full() && !matches!(connection.role, Role::Link(_)) {
            self.active.insert(token);
            return Ok(());
        }
        let held = connection.input.len();
        if connection.fill(self.door.is_crowded(), self.door.buffers.may_read_all(token)) {
            self.active.insert(token);
        }
        let filled = connection.input.len();
        self.gathered_bytes += connection.input.len() - held;
        if let Role::Stomp(stomp) = &mut connection.role
            && connection.input.len() > held
        {
            stomp.beats.hear(Instant::now());
        }
        if matches!(connection.role, Role::Unknown) && !connection.closing {
            self.identify(token);
        }
        match self.connections[token].as_ref().map(|connection| &connection.role) {
            Some(Role::Client(_)) => self.clock.hold(|| self.take_requests(token)),
            Some(Role::Stomp(_)) => self.take_stomp(token),
            Some(&Role::Link(link)) => self.take_frames(token, link),
            _ => Ok(()),
        }?;
        if let Some(connection) = &mut self.connections[token] {
            self.door.buffers.note_read(token, connection, connection.input.len() < filled);
            self.door.weigh(connection);
        }
        Ok(())
    }

    /// Writes what is durable, and drops the connection if it is over.
    fn flush(&mut self, token: usize) {
        let Some(connection) = &mut self.connections[token] else { return };
        let (was_backed_up, was_fed) = (connection.is_backed_up(), connection.is_fed());
        connection.flush();
        self.door.weigh(connection);
        let mut is_over = connection.ended;
        if let Role::Stomp(stomp) = &connection.role {
            is_over &= !stomp.auto.is_leaving();
            if stomp.auto.has_written(connection.written) {
                self.active.insert(token);
            }
        }
        if connection.closing || is_over && !self.active.contains(&token) {
            self.drop_connection(token);
        } else if was_backed_up && !connection.is_backed_up() || was_fed && !connection.is_fed() {
            self.active.insert(token);
        }
    }
}
