//! Letting connections in, telling what each is, and keeping all of them within limits.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use postroad_client::owner::LocalEnds;
use postroad_client::{ErrorKind, wire};
use postroad_core::is_link_start;
use postroad_std::{ByteStream, claim_descriptors};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use super::Engine;
use super::buffers::Buffers;
use super::connection::{Connection, Role};
use crate::http;
use crate::lobby::{Origin, Reception};
use crate::secrets::OwnerToken;
use crate::tls::TLS_START;

/// Past this, a new connection is closed at once.
const CONNECTIONS_MAX: usize = 4096;
/// Descriptors that connections may not take, so that they cannot make the storage fail.
const DESCRIPTORS_KEPT: usize = 144 + LEAVING_MAX;
/// So many closed connections may each have this long to read their last words.
const LEAVING_MAX: usize = 16;
const LEAVING_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const DESCRIPTORS_WANTED: usize =
    CONNECTIONS_MAX + DESCRIPTORS_KEPT + http::CONNECTIONS_MAX;
/// How long a connection may take to be admitted, unless `LINK_TIMEOUT` is longer.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to stop accepting when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// With more connections than this, each keeps small buffers, at some cost in speed.
const CROWD: usize = 32;

/// What outlasts a mount: the ports, and the secrets that clients are met with.
pub(crate) struct Listening {
    pub listener: TcpListener,
    pub stomp: Option<TcpListener>,
    pub http: Option<SocketAddr>,
    pub reception: Reception,
    pub tls: TlsAcceptor,
    pub owner_token: OwnerToken,
    /// What had to be made afresh.
    pub damage: Vec<String>,
    #[cfg(feature = "nats")]
    pub bridges: Vec<Arc<crate::handover::Gauge>>,
}

pub(super) struct Door {
    /// Connections by the time they must have been admitted.
    greetings: VecDeque<(Instant, usize)>,
    accept_at: Option<Instant>,
    connections: usize,
    connections_max: usize,
    pub buffers: Buffers,
    leaving: Arc<Semaphore>,
}

impl Door {
    pub fn new(listening: &Listening) -> Self {
        let descriptors = claim_descriptors(DESCRIPTORS_WANTED);
        let kept = DESCRIPTORS_KEPT + listening.http.map_or(0, |_| http::connections_max());
        let connections_max = descriptors.saturating_sub(kept).clamp(1, CONNECTIONS_MAX);
        Self {
            leaving: Arc::new(Semaphore::new(LEAVING_MAX)),
            greetings: VecDeque::new(),
            accept_at: None,
            connections: 0,
            connections_max,
            buffers: Buffers::default(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.greetings
            .front()
            .map(|(deadline, _)| *deadline)
            .into_iter()
            .chain(self.accept_at)
            .chain(self.buffers.deadline())
            .min()
    }

    pub fn is_crowded(&self) -> bool {
        self.connections > CROWD || self.buffers.is_short()
    }

    /// Counts what a connection holds now.
    pub fn weigh(&mut self, connection: &mut Connection) {
        self.buffers.weigh(connection, self.connections > CROWD);
    }

    pub fn see_out(&self, connection: Connection) {
        if let Ok(permit) = self.leaving.clone().try_acquire_owned() {
            let leaving = tokio::time::timeout(LEAVING_TIMEOUT, connection.linger());
            tokio::spawn(async move { drop((leaving.await, permit)) });
        }
    }

    pub fn forget(&mut self, token: usize, connection: &Connection) {
        self.connections -= 1;
        self.buffers.forget(token, connection);
    }
}

impl Engine<'_, '_> {
    pub(super) fn accept(&mut self, context: &mut Context, now: Instant) {
        while let Some(greeting) =
            self.door.greetings.pop_front_if(|(deadline, _)| *deadline <= now)
        {
            self.evict_stranger(greeting, "it took too long over its handshake");
        }
        self.door.accept_at.take_if(|at| *at <= now);
        let Listening { listener, stomp, reception, .. } = self.listening;
        self.accept_from(listener, false, context, now);
        stomp.iter().for_each(|listener| self.accept_from(listener, true, context, now));
        while let Poll::Ready((pipe, origin)) = reception.poll_next(context) {
            self.let_in(Box::new(pipe), origin, false, now);
        }
    }

    fn accept_from(
        &mut self,
        listener: &TcpListener,
        is_stomp: bool,
        context: &mut Context,
        now: Instant,
    ) {
        while self.door.accept_at.is_none()
            && let Poll::Ready(accepted) = listener.poll_accept(context)
        {
            match accepted
                .and_then(|(stream, from)| stream.set_nodelay(true).map(|()| (stream, from)))
            {
                Ok((stream, from)) => {
                    let local_ends =
                        stream.local_addr().ok().and_then(|to| LocalEnds::new(from, to));
                    let round_trip = is_stomp.then(|| postroad_std::round_trip(&stream)).flatten();
                    let origin = Origin { local_ends, round_trip, ..from.into() };
                    self.let_in(Box::new(stream), origin, is_stomp, now);
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    self.door.accept_at = Some(now + ACCEPT_PAUSE);
                }
            }
        }
    }

    /// Closes a connection if it has not been admitted, and says whether it did.
    fn evict_stranger(&mut self, (deadline, token): (Instant, usize), cause: &str) -> bool {
        let Some(connection) =
            self.connections[token].as_mut().filter(|it| it.greet_by == Some(deadline))
        else {
            return false;
        };
        self.gate.strangers.log("a connection", &connection.from, cause);
        if !matches!(connection.role, Role::Link(_)) {
            connection
                .hang_up(ErrorKind::Full, &format!("the node closed the connection: {cause}"));
            connection.flush();
        }
        self.drop_connection(token);
        true
    }

    fn let_in(
        &mut self,
        stream: Box<dyn ByteStream>,
        origin: Origin,
        is_stomp: bool,
        now: Instant,
    ) {
        let limit = self.door.connections_max;
        let cause = format!("the node is at its limit of {limit} connections");
        // Those that say nothing must not keep out those that have something to say.
        while self.door.connections >= limit
            && let Some(oldest) = self.door.greetings.pop_front()
            && !self.evict_stranger(oldest, &cause)
        {}
        let token = self.add_connection(stream, origin);
        let deadline =
            now + GREETING_TIMEOUT.max(Duration::from_millis(self.config.link_timeout_ms.into()));
        self.connections[token]
            .iter_mut()
            .for_each(|it| (it.greet_by, it.is_stomp) = (Some(deadline), is_stomp));
        if self.door.connections > limit {
            self.evict_stranger((deadline, token), &cause);
        } else {
            self.door.greetings.push_back((deadline, token));
        }
    }

    pub(super) fn add_connection(&mut self, stream: Box<dyn ByteStream>, origin: Origin) -> usize {
        let token =
            self.connections.iter().position(Option::is_none).unwrap_or(self.connections.len());
        self.connections.resize_with(self.connections.len().max(token + 1), || None);
        self.connections[token] = Some(Connection::new(stream, origin, self.wakeups.waker(token)));
        self.active.insert(token);
        self.door.connections += 1;
        token
    }

    /// Clients and peers share the port, and their first bytes tell them apart.
    pub(super) fn identify(&mut self, token: usize) {
        let Some(connection) = &mut self.connections[token] else { return };
        let start = &connection.input[..connection.input.len().min(wire::MAGIC.len())];
        match start.first().copied().filter(|_| !connection.is_encrypted) {
            Some(first) if is_link_start(first) && !connection.is_stomp => {
                let is_local = connection.is_local;
                let addresses = connection.local_ends.map(|ends| (ends.node, ends.client));
                let mut options = self.link_options(is_local);
                options.is_other_account = self.is_other_account(&options, addresses);
                self.open_link(token, options);
            }
            Some(TLS_START) => connection.begin_tls(&self.listening.tls),
            _ if connection.is_stomp && !start.is_empty() => {
                connection.role = Role::Stomp(Box::default());
                self.stomps.push(token);
            }
            _ if start == wire::MAGIC => {
                connection.input.advance(wire::MAGIC.len());
                connection.role = Role::Client(Box::default());
            }
            _ if wire::MAGIC.starts_with(start) => return,
            _ => {
                self.gate.strangers.log(
                    "a connection",
                    &connection.from,
                    "it sent bytes that are not Postroad's protocol",
                );
                connection.output.extend_from_slice(b"error: this port speaks only Postroad's own protocol; use the postroad command\r\n");
                connection.closing = true;
            }
        }
        // It may have more to read, now that it has more room or another stream.
        self.active.insert(token);
    }
}
