//! The loop that joins one mounted node and its broker to their sockets.
//!
//! The loop runs on the node's own thread, since handing a request to another thread costs more than
//! the request. Each turn reads every ready connection, commits once, and only then writes. So all
//! who are sending share each sync, and no reply can leave before what it promises is durable.

mod acceptor;
mod buffers;
mod busy_poll;
mod callee;
mod connection;
mod connections;
mod dialler;
mod in_process;
mod links;
mod outputs;
mod reconfigure;
mod remote_clients;
mod timers;
mod wakeups;

pub(crate) use acceptor::{DESCRIPTORS_WANTED, GATEWAY_DESCRIPTORS_MAX};
pub(crate) use connection::{Connection, GREETING_BYTES_MAX, Origin};
pub(crate) use dialler::Dialler;
pub(crate) use wakeups::Wakeups;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use bumpalo::Bump;
use postroad_broker::{Broker, Outputs, SessionId};
use postroad_core::{Error, Node, is_link_start};
use postroad_protocol::{ErrorKind, Refusal};
use postroad_std::{SystemClock, system_random};
use tokio::sync::oneshot;
use tokio::time::Sleep;

use crate::admin::Admin;
use crate::fleet::{SiteFile, Trials};
use crate::gateway::{self, Context, explain};
use crate::host::Host;
use crate::refusal_log::RefusalLogs;
use crate::tls::TLS_START;
use acceptor::Acceptor;
use busy_poll::BusyPoll;
use connections::{ConnectionId, Connections, Entry, Role};
use in_process::InProcessSessions;
use links::Links;
use outputs::AllOutputs;
use reconfigure::AppliedConfig;
use remote_clients::RemoteClients;

/// After reading this much at once, a turn looks for more before it commits.
const BURST_BYTES_MIN: usize = 24 * 1024;
/// A turn commits once it has read this much, whatever else may be coming.
const GROUP_BYTES_MAX: usize = 2 << 20;

pub(crate) struct Reactor<'n> {
    node: Node<'n>,
    broker: Broker,
    admin: Admin,
    connections: Connections,
    in_process: InProcessSessions,
    acceptor: Acceptor,
    dialler: Dialler,
    links: Links,
    remote_clients: RemoteClients,
    site_file: SiteFile,
    trials: Trials,
    busy_poll: BusyPoll,
    logs: RefusalLogs,
    host: Rc<Host>,
    config: AppliedConfig<'n>,
    clock: &'n SystemClock,
    /// A random number, by which a client can tell that the store has been mounted again.
    mount: u64,
    /// How much has been read since the last commit.
    gathered_bytes: usize,
}

impl<'n> Reactor<'n> {
    /// `lent` holds what the node borrows when its settings change.
    pub fn new(
        mut node: Node<'n>,
        clock: &'n SystemClock,
        host: &Rc<Host>,
        wakeups: Arc<Wakeups>,
        lent: &'n Bump,
    ) -> Result<Self, Error> {
        let mut broker = Broker::new(gateway::broker_settings(host));
        let mut stage = broker.stage(&mut node);
        stage.load_topics()?;
        reconfigure::apply_topics(&mut stage, &host.config())?;
        let site_file =
            SiteFile::load(&host.config().dir, &mut broker.fleet().sites, Instant::now());
        Ok(Self {
            admin: Admin::new(&mut node, host, &wakeups)?,
            dialler: Dialler::new(&mut node, &host.config())?,
            node,
            broker,
            connections: Connections::new(wakeups),
            in_process: InProcessSessions::default(),
            acceptor: Acceptor::new(host),
            links: Links::new(host),
            remote_clients: RemoteClients::default(),
            site_file,
            trials: Trials::new(&host.settings, Instant::now()),
            busy_poll: BusyPoll::new(),
            logs: RefusalLogs::default(),
            host: host.clone(),
            config: AppliedConfig::new(host.config(), lent),
            clock,
            mount: system_random(),
            gathered_bytes: 0,
        })
    }

    pub fn node(&self) -> &Node<'n> {
        &self.node
    }

    /// Serves until told to stop, or until the storage fails.
    pub async fn run(&mut self, stop: &mut oneshot::Receiver<()>) -> Result<(), Error> {
        let mut timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        loop {
            let goes_on = poll_fn(|task| {
                if Pin::new(&mut *stop).poll(task).is_ready() {
                    return Poll::Ready(Ok::<_, Error>(false));
                }
                if self.turn(task)? || self.busy_poll.is_on() || self.set_timer(&mut timer, task) {
                    Poll::Ready(Ok(true))
                } else {
                    Poll::Pending
                }
            });
            // A turn serves every connection, so tokio's budget for a task does not apply.
            if !tokio::task::unconstrained(goes_on).await? {
                return self.stop();
            }
            tokio::task::yield_now().await;
        }
    }

    /// Tells the clients why there will be no more replies.
    pub fn close(mut self, reason: &str) {
        let refusal = Refusal::new(ErrorKind::Unavailable, reason);
        self.connections.abort_clients(&refusal);
        self.in_process.abort(&refusal);
    }

    /// Runs one turn, and returns whether there is more to do at once.
    fn turn(&mut self, task: &mut task::Context) -> Result<bool, Error> {
        let now = Instant::now();
        self.open_connections(task, now);
        if self.read_ready(task)? {
            return Ok(true);
        }
        let has_read = std::mem::take(&mut self.gathered_bytes) > 0;
        self.follow_config(now)?;
        let has_arrivals = self.commit_and_reply(now)?;
        self.serve_fleet(task, now);
        let has_transmitted = self.commit_and_transmit(now)?;
        let has_worked = self.keep_house(now)?;
        if has_read {
            self.busy_poll.note_turn(now);
        }
        if has_arrivals || has_transmitted || has_worked {
            self.links.offer_input_again(&mut self.connections);
        }
        Ok(has_worked
            || has_transmitted
            || !self.config.is(&self.host.config())
            || self.are_links_behind()
            || self.connections.has_work()
            || self.in_process.has_work()
            || self.admin.calls.has_work()
            || self.broker.fleet().has_work(&self.node)
            || self.broker.has_arrivals(&self.node)
            || self.broker.topics_idle_ms(&mut self.node) == Some(0))
    }

    fn open_connections(&mut self, task: &mut task::Context, now: Instant) {
        let Self { acceptor, connections, in_process, logs, .. } = self;
        acceptor.accept(task, now, connections, in_process, &mut logs.strangers);
        self.clean_up();
        self.dialler.dial(&mut self.node, now);
        while let Some((call, opened)) = self.dialler.poll_answered(&mut self.node, task) {
            match self.links.open_dialled(&mut self.node, &call, opened, &mut self.connections) {
                Ok(open) => self.dialler.note_opened(&call, open),
                Err(error) => self.dialler.note_failure(&mut self.node, &call, &error),
            }
        }
    }

    /// Stages what every ready client and peer has sent. Returns true if that was part of a burst, whose
    /// rest should be read before the commit so as to share its sync.
    fn read_ready(&mut self, task: &mut task::Context) -> Result<bool, Error> {
        let ready = self.connections.take_ready(task.waker());
        let gathered_before = self.gathered_bytes;
        for &id in &ready {
            self.read(id)?;
        }
        for session in self.in_process.take_ready(task.waker()) {
            let (mut context, outputs) = self.context(session);
            self.gathered_bytes += outputs.in_process.stage(&mut context)?;
        }
        let is_burst = self.gathered_bytes - gathered_before >= BURST_BYTES_MIN
            && self.gathered_bytes < GROUP_BYTES_MAX;
        if is_burst {
            self.connections.wake_all(ready);
        } else {
            self.connections.flush_later(ready);
        }
        Ok(is_burst)
    }

    fn read(&mut self, id: ConnectionId) -> Result<(), Error> {
        let Some(filled) = self.connections.fill(id) else { return Ok(()) };
        self.gathered_bytes += filled.new_bytes;
        self.identify(id);
        self.stage_input(id)?;
        self.connections.note_read(id, filled);
        self.clean_up();
        Ok(())
    }

    /// Tells what a new connection is by its first byte, since clients, peers and TLS share a port.
    fn identify(&mut self, id: ConnectionId) {
        let Some(Entry { connection, role }) = self.connections.get_mut(id) else { return };
        let Role::Unidentified(service) = *role else { return };
        let Some(&first) = connection.input.first() else { return };
        let is_plain = !connection.origin.channel.is_encrypted;
        if is_plain && service.admits_links && is_link_start(first) {
            match self.links.open_accepted(&mut self.node, id, &connection.origin) {
                Ok(link) => *role = Role::Link(link),
                Err(error) => {
                    self.logs.strangers.log("a link", &connection.origin.from, &error.to_string());
                    connection.is_closing = true;
                }
            }
        } else if is_plain && first == TLS_START {
            connection.begin_tls(&self.host.settings.certificate().borrow().acceptor);
        } else {
            *role = Role::Client((service.open)());
        }
        // The connection may have more to read, now that it has more room or another stream.
        connection.wants_turn = true;
    }

    /// What a session's requests are made with, and the tables that hold the sessions.
    fn context(&mut self, session: SessionId) -> (Context<'_, 'n>, AllOutputs<'_>) {
        let Self { connections, in_process, .. } = self;
        let context = Context {
            session,
            stage: self.broker.stage(&mut self.node),
            admin: &mut self.admin,
            dialler: &mut self.dialler,
            logs: &mut self.logs,
            host: &self.host,
            clock: self.clock,
            mount: self.mount,
            replaced: None,
        };
        (context, AllOutputs { connections, in_process })
    }

    /// Gives a connection's input to its protocol or its link.
    fn stage_input(&mut self, id: ConnectionId) -> Result<(), Error> {
        let (mut context, AllOutputs { connections, .. }) = self.context(id.session());
        let Some(Entry { connection, role }) = connections.get_mut(id) else { return Ok(()) };
        let protocol = match role {
            Role::Client(protocol) if !connection.is_closing => protocol,
            Role::Link(link) => {
                return links::receive(&mut context.stage, context.host, *link, connection);
            }
            Role::Client(_) | Role::Unidentified(_) => return Ok(()),
        };
        match context.stage.note_written(id.session(), connection.written_bytes()) {
            Ok(()) => protocol.read(connection, &mut context)?,
            Err(error) => protocol.close(connection, &explain(error.unless_fatal()?)),
        }
        if let Some(replaced) = context.replaced {
            connections.retire(replaced.into());
        }
        Ok(())
    }

    /// Hands any new settings to the node and to the other parts.
    fn follow_config(&mut self, now: Instant) -> Result<(), Error> {
        let new = self.host.config();
        if !self.config.is(&new) {
            self.config.replace(&mut self.node, &new)?;
            reconfigure::apply_topics(&mut self.broker.stage(&mut self.node), &new)?;
            self.admin.configure(&self.node, &new);
            self.trials.follow(&self.host.settings, self.broker.fleet(), now);
            if let Err(error) = self.host.bridges.run(self.node.name().as_str(), &new) {
                tracing::error!("cannot start the bridges: {error}; a reload tries again");
            }
        }
        if self.are_links_behind() {
            let old = self.links.reconfigure(&mut self.node)?;
            self.dialler.reconfigure(&mut self.node, &old, &new)?;
            self.broker.fleet().circuits.set_call_timeout(new.call_timeout());
            // A timeout that an open session lives with may be too short to open the next. And
            // a peer pings at the old interval until its next session.
            if (new.link_timeout_ms < old.link_timeout_ms || new.keep_alive_ms > old.keep_alive_ms)
                && let Some(via) = self.trials.via()
            {
                self.links.hang_up(&self.node, &via, &mut self.connections);
            }
        }
        Ok(())
    }

    /// Whether the links have settings to take, and may take them now.
    fn are_links_behind(&self) -> bool {
        !self.links.has_latest_config() && !self.trials.holds_links()
    }

    /// Commits, delivers and writes to the clients. Returns whether messages have arrived.
    fn commit_and_reply(&mut self, now: Instant) -> Result<bool, Error> {
        let Self { broker, node, admin, connections, in_process, clock, .. } = self;
        let outputs = &mut AllOutputs { connections, in_process };
        let mut has_arrivals = broker.has_arrivals(node);
        let arrivals = node.arrivals();

        let mut stage = broker.stage(node);
        for (session, reply) in admin.stage_results(stage.node(), now)? {
            outputs.put_reply(session, reply);
        }
        stage.review_users(outputs);
        clock.hold(|| stage.serve_topics())?;

        let mut committed = clock.hold(|| stage.commit(now, outputs))?;
        has_arrivals |= committed.node().arrivals() != arrivals;
        admin.after_commit(committed.node(), now);
        clock.hold(|| committed.deliver(now, outputs))?;

        let emit = committed.emit();
        in_process.emit(emit.durable());
        connections.emit(&emit, now, &mut self.logs.strangers);
        self.clean_up();
        Ok(has_arrivals)
    }

    /// Carries the bytes of remote commands, and reports to the nodes above this one.
    fn serve_fleet(&mut self, task: &mut task::Context, now: Instant) {
        let Self { broker, node, admin, connections, in_process, remote_clients, .. } = self;
        let fleet = broker.fleet();
        fleet.work(node, |node, report| admin.complete_report(node, report), now);
        while let Some(cause) = fleet.circuits.next_refusal() {
            self.logs.users.log_line(&format!("refused a remote command: {cause}"));
        }
        remote_clients.pump(&mut fleet.circuits, connections, &self.host, task);
        for (session, reply) in admin.calls.pump(&mut fleet.circuits, task) {
            AllOutputs { connections, in_process }.put_reply(session, reply);
        }
        self.trials.advance(&self.host.settings, fleet, node, now);
        fleet.flush(node);
        self.site_file.keep_up(&fleet.sites, now);
    }

    /// Writes to the peers, and returns whether there was anything for them. A link transmits nothing
    /// while anything is staged, as dead letters from the last delivery may be, so this commits again.
    fn commit_and_transmit(&mut self, now: Instant) -> Result<bool, Error> {
        let Self { broker, node, connections, in_process, .. } = self;
        let committed =
            broker.stage(node).commit(now, &mut AllOutputs { connections, in_process })?;
        let has_transmitted = self.links.transmit(&mut committed.emit(), connections)?;
        self.admin.feed_database(&mut self.node, now)?;
        self.clean_up();
        Ok(has_transmitted)
    }

    /// Gives the node one step of its own work, and returns whether it had any.
    fn keep_house(&mut self, now: Instant) -> Result<bool, Error> {
        let has_worked = self.node.work()?;
        let Self { connections, in_process, .. } = self;
        let mut outputs = AllOutputs { connections, in_process };
        // The directory's replies are written in the next turn, after its commit.
        while let Some((session, reply)) = self.admin.directory.next_finished(&mut self.node) {
            match reply {
                Some(reply) => outputs.put_reply(session, reply),
                None => outputs.wake(session),
            }
        }
        self.admin.keep_house(&mut self.node, &mut self.dialler, now);
        Ok(has_worked)
    }

    /// Ends the sessions and links that have been retired from their tables. This must come before
    /// any new session or link, which could have the same id.
    fn clean_up(&mut self) {
        while let Some(session) = self.in_process.next_retired() {
            self.close_session(session);
        }
        loop {
            while let Some((peer, error)) = self.dialler.next_refusal() {
                self.admin.pairing.note_refusal(&mut self.node, &mut self.dialler, peer, error);
            }
            while let Some(id) = self.dialler.next_abandoned() {
                self.connections.retire(id);
            }
            let Some((id, Entry { connection, role })) = self.connections.next_retired() else {
                return;
            };
            match role {
                Role::Unidentified(_) => {}
                Role::Client(protocol) => {
                    self.close_session(id.session());
                    if protocol.lingers() {
                        self.acceptor.linger(connection);
                    }
                }
                Role::Link(link) => {
                    let Self { node, dialler, logs, .. } = self;
                    let error = self.links.close(node, id, link, &connection, &mut logs.strangers);
                    dialler.note_lost(node, id, error);
                }
            }
        }
    }

    fn close_session(&mut self, session: SessionId) {
        self.broker.stage(&mut self.node).close_session(session);
        self.admin.forget(session);
    }

    /// Sets the timer for the next deadline, and says whether that has come.
    fn set_timer(&mut self, timer: &mut Pin<Box<Sleep>>, task: &mut task::Context) -> bool {
        let topics_idle_ms = self.broker.topics_idle_ms(&mut self.node);
        let idle =
            self.node.idle_ms().into_iter().chain(topics_idle_ms).min().map(Duration::from_millis);
        let deadlines = [
            idle.and_then(|idle| Instant::now().checked_add(idle)),
            self.broker.deadline(),
            self.admin.deadline(),
            self.connections.deadline(),
            self.acceptor.deadline(),
            self.dialler.deadline(),
            self.site_file.deadline(),
            self.trials.deadline(),
        ];
        let Some(deadline) = deadlines.into_iter().flatten().min() else { return false };
        // Waking early is harmless, and cheaper than moving the timer on every turn.
        if timer.is_elapsed() || deadline < timer.deadline().into_std() {
            timer.as_mut().reset(deadline.into());
        }
        timer.as_mut().poll(task).is_ready()
    }

    /// Settles what the subscribers have been written, and stops the node cleanly.
    fn stop(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let Self { broker, node, connections, in_process, .. } = self;
        let committed =
            broker.stage(node).commit(now, &mut AllOutputs { connections, in_process })?;
        for id in connections.conclude(committed.emit().durable()) {
            self.stage_input(id)?;
        }
        self.site_file.finish(&self.broker.fleet().sites, now);
        self.admin.stop(&mut self.node)?;
        self.node.stop()
    }
}
