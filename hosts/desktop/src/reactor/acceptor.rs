//! Accepting connections, within the limits on their number and on the time to be admitted.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use postroad_client::owner::LocalEnds;
use postroad_protocol::{ErrorKind, Refusal};
use postroad_std::{ByteStream, claim_descriptors};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::connections::{ConnectionId, Connections, Role};
use super::in_process::InProcessSessions;
use super::{Connection, Origin};
use crate::gateway::Service;
use crate::host::Host;
use crate::refusal_log::RefusalLog;

/// Past this many connections, in-process sessions included, a new one is closed at once.
const CONNECTIONS_MAX: usize = 16_384;
/// How many closed connections may linger, so that their clients can read the last replies.
const LINGERING_MAX: usize = 16;
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
/// Descriptors that connections may not take, so that they cannot make the storage fail.
const DESCRIPTORS_KEPT: usize = 144 + LINGERING_MAX;
/// The most descriptors that gateways on other threads take.
pub(crate) const GATEWAY_DESCRIPTORS_MAX: usize = 1024;
pub(crate) const DESCRIPTORS_WANTED: usize =
    CONNECTIONS_MAX + DESCRIPTORS_KEPT + GATEWAY_DESCRIPTORS_MAX;
/// How long a connection may take to be admitted, unless `LINK_TIMEOUT` is longer.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to stop accepting when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A connection that was not admitted when it was accepted. It may have been since, or have gone.
#[derive(Clone, Copy)]
struct Newcomer {
    id: ConnectionId,
    admit_by: Instant,
}

impl Newcomer {
    /// Closes the connection if it has still not been admitted.
    fn evict(self, cause: &str, connections: &mut Connections, log: &mut RefusalLog) {
        if let Some(entry) = connections.get_mut(self.id)
            && entry.connection.admit_by == Some(self.admit_by)
        {
            log.log("a connection", &entry.connection.origin.from, cause);
            connections.evict(self.id, &closing(cause));
        }
    }
}

fn closing(cause: &str) -> Refusal {
    Refusal::new(ErrorKind::Full, format!("the node closed the connection: {cause}"))
}

pub(super) struct Acceptor {
    host: Rc<Host>,
    connections_max: usize,
    /// The oldest is first.
    newcomers: VecDeque<Newcomer>,
    paused_until: Option<Instant>,
    lingering: Arc<Semaphore>,
}

impl Acceptor {
    pub fn new(host: &Rc<Host>) -> Self {
        let of_gateways: usize = host.gateways.iter().map(|gateway| gateway.descriptors()).sum();
        let free =
            claim_descriptors(DESCRIPTORS_WANTED).saturating_sub(DESCRIPTORS_KEPT + of_gateways);
        Self {
            host: host.clone(),
            connections_max: free.clamp(1, CONNECTIONS_MAX),
            newcomers: VecDeque::new(),
            paused_until: None,
            lingering: Arc::new(Semaphore::new(LINGERING_MAX)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let admit_by = self.newcomers.front().map(|newcomer| newcomer.admit_by);
        admit_by.into_iter().chain(self.paused_until).min()
    }

    /// Closes the connections that have taken too long to be admitted, and adds the new ones.
    pub fn accept(
        &mut self,
        task: &mut Context,
        now: Instant,
        connections: &mut Connections,
        in_process: &mut InProcessSessions,
        log: &mut RefusalLog,
    ) {
        while let Some(late) = self.newcomers.pop_front_if(|newcomer| newcomer.admit_by <= now) {
            late.evict("it took too long over its handshake", connections, log);
        }
        self.paused_until.take_if(|until| *until <= now);
        let host = self.host.clone();
        for port in host.gateways.iter().filter_map(|gateway| gateway.port()) {
            while self.paused_until.is_none()
                && let Poll::Ready(accepted) = port.listener.poll_accept(task)
            {
                match accepted.and_then(prepare) {
                    Ok(accepted) => {
                        self.add(accepted, port.service, now, connections);
                        self.evict_to_limit(connections, in_process.count(), log);
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        self.paused_until = Some(now + ACCEPT_PAUSE);
                    }
                }
            }
        }
        while let Poll::Ready(session) = host.in_process.poll_accept(task) {
            self.evict_to_limit(connections, in_process.count() + 1, log);
            if connections.count() + in_process.count() < self.connections_max {
                in_process.insert(session);
            } else {
                let cause = self.limit_cause();
                log.log("a connection", &session.origin.from, &cause);
                session.abort(closing(&cause));
            }
        }
    }

    fn add(
        &mut self,
        (stream, origin): (Box<dyn ByteStream>, Origin),
        service: Service,
        now: Instant,
        connections: &mut Connections,
    ) {
        let link_timeout = Duration::from_millis(self.host.config().link_timeout_ms.into());
        let admit_by = now + ADMISSION_TIMEOUT.max(link_timeout);
        let id = connections.insert(stream, origin, Role::Unidentified(service), Some(admit_by));
        self.newcomers.push_back(Newcomer { id, admit_by });
    }

    /// Connections that say nothing must not keep out those that have something to say, so past the
    /// limit the oldest that has not been admitted goes. That is the newest if there is no other.
    fn evict_to_limit(
        &mut self,
        connections: &mut Connections,
        in_process_count: usize,
        log: &mut RefusalLog,
    ) {
        while connections.count() + in_process_count > self.connections_max
            && let Some(oldest) = self.newcomers.pop_front()
        {
            oldest.evict(&self.limit_cause(), connections, log);
        }
    }

    fn limit_cause(&self) -> String {
        format!("the node is at its limit of {} connections", self.connections_max)
    }

    /// Gives a closed connection's client a little time to read the rest, if few others have that.
    pub fn linger(&self, connection: Connection) {
        if let Ok(permit) = self.lingering.clone().try_acquire_owned() {
            tokio::spawn(async move {
                // The connection is closed in any case, so neither a timeout nor an error matters.
                let _ = tokio::time::timeout(LINGER_TIMEOUT, connection.linger()).await;
                drop(permit);
            });
        }
    }
}

fn prepare((stream, from): (TcpStream, SocketAddr)) -> io::Result<(Box<dyn ByteStream>, Origin)> {
    stream.set_nodelay(true)?;
    let mut origin = Origin::from(from);
    origin.local_ends = stream.local_addr().ok().and_then(|to| LocalEnds::new(from, to));
    origin.round_trip = postroad_std::round_trip(&stream);
    Ok((Box::new(stream), origin))
}
