//! Gateways: the protocols in which clients reach the node, a folder each.
//!
//! A gateway decides nothing about queues or permissions. It turns bytes into the broker's requests,
//! and replies into bytes. To add one, implement [`Gateway`] in a new folder, list it in [`KINDS`],
//! and give its address a line in `config/settings.rs`.
//!
//! A gateway whose frames are cheap to parse has a [`Port`], and the reactor runs its [`Protocol`]
//! in each turn. Any other serves its clients on a thread of its own, so as to hold up no commit,
//! and hands the reactor typed requests through [`Services::connector`].

mod http;
mod mqtt;
mod native;
mod stomp;

pub(crate) use http::RemoteHttp;
pub(crate) use native::{open as open_native, turn_away};

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use bytes::BytesMut;
use postroad_broker::topics::Push;
use postroad_broker::{
    AccessPolicy, Credentials, Durable, Hello, Message, Receive, Recipient, RequestError,
    SessionId, Stage,
};
use postroad_core::{Cursor, Error, Limit, MessageId};
use postroad_protocol::wire::ReceiveMode;
use postroad_protocol::{NodeStatus, Refusal};
use postroad_std::{Limits, SystemClock, system_random};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Config;
use crate::admin::{Admin, AdminReply, AdminRequest, LookUp, Reply};
use crate::host::Host;
use crate::in_process::Connector;
use crate::reactor::{Connection, Dialler, GREETING_BYTES_MAX, Origin};
use crate::refusal_log::RefusalLogs;
use crate::tls::Certificate;

/// Every gateway. The native one is first, since its address is the node's own.
pub(crate) const KINDS: [Kind; 4] = [native::KIND, stomp::KIND, mqtt::KIND, http::KIND];

/// How to start a gateway.
pub(crate) struct Kind {
    /// The key of the setting that gives its address. Without an address it does not run.
    pub setting: &'static str,
    /// The protocol's name, for the log.
    pub name: &'static str,
    pub start: fn(TcpListener, &Services) -> io::Result<Box<dyn Gateway>>,
}

/// What a gateway is started with.
pub(crate) struct Services<'s> {
    pub config: &'s Config,
    /// The certificate for each new connection, which may be renewed.
    pub certificate: watch::Receiver<Certificate>,
    pub connector: &'s Connector,
    /// Where the native gateway listens.
    pub node_address: SocketAddr,
}

/// A running gateway. It outlasts each mount, and dropping it stops it.
pub(crate) trait Gateway {
    /// The port for the reactor to accept from, unless the gateway has a thread of its own.
    fn port(&self) -> Option<&Port>;

    /// How many descriptors the gateway's own thread may take.
    fn descriptors(&self) -> usize {
        0
    }

    /// Adds the gateway's part of the node's status.
    fn describe(&self, _status: &mut NodeStatus) {}
}

/// A listener, and what is served to its connections.
pub(crate) struct Port {
    pub listener: TcpListener,
    pub service: Service,
}

/// What is served to a new connection, which may first begin TLS.
#[derive(Clone, Copy)]
pub(crate) struct Service {
    pub open: fn() -> Box<dyn Protocol>,
    /// Peers may connect as well as clients.
    pub admits_links: bool,
}

/// A client's state in a protocol that is served in the reactor's turn.
pub(crate) trait Protocol {
    /// Makes the requests that are whole in the connection's input, and adds their replies to its
    /// output, which is written after the commit. An error means that the storage has failed.
    fn read(&mut self, connection: &mut Connection, context: &mut Context) -> Result<(), Error>;

    /// Encodes a message for a receive or a subscription.
    fn put_message(
        &mut self,
        recipient: Recipient,
        message: &mut Message,
        output: &mut BytesMut,
    ) -> Result<(), Error>;

    /// Encodes what the broker has for an MQTT client, and says whether that takes one of its size.
    fn push(&mut self, _: &Push, _output: &mut BytesMut) -> bool {
        unreachable!("only an MQTT client connects to its session")
    }

    /// The most input that is held before the client has been admitted.
    fn greeting_bytes_max(&self) -> usize {
        GREETING_BYTES_MAX
    }

    /// Encodes why the connection is being closed.
    fn put_closing(&self, refusal: &Refusal, output: &mut BytesMut);

    /// Encodes the end of a receive, if the protocol makes any.
    fn end_receive(&mut self, _: Result<Option<&Cursor>, RequestError>, _output: &mut BytesMut) {}

    /// Encodes a reply that [`Admin`] gives late, if the protocol asks it anything.
    fn put_reply(&mut self, _reply: Reply, _output: &mut BytesMut) {}

    /// When the protocol next needs [`tend`](Self::tend), whatever its client does.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Runs the protocol's timers after a commit. Returns whether the connection needs a flush.
    fn tend(&mut self, _connection: &mut Connection, _: Durable, _now: Instant) -> bool {
        false
    }

    /// Makes the protocol's last decisions as the node stops. A last [`read`](Self::read) follows.
    fn conclude(&mut self, _connection: &mut Connection, _: Durable) {}

    /// Whether the connection must stay although the client has closed its end.
    fn is_leaving(&self) -> bool {
        false
    }

    /// Whether a closed connection should wait a little for its client to read the last replies.
    fn lingers(&self) -> bool {
        false
    }

    /// Tells the client why, and has the connection closed after the commit.
    fn close(&self, connection: &mut Connection, refusal: &Refusal) {
        self.put_closing(refusal, &mut connection.output);
        connection.is_closing = true;
    }
}

/// What a client's requests are made with, in the reactor's turn.
pub(crate) struct Context<'t, 'n> {
    /// The session that the client has, or will have once it is admitted.
    pub session: SessionId,
    pub stage: Stage<'t, 'n>,
    pub admin: &'t mut Admin,
    pub dialler: &'t mut Dialler,
    pub logs: &'t mut RefusalLogs,
    pub host: &'t Host,
    pub clock: &'t SystemClock,
    /// A number that differs each time that the store is mounted.
    pub mount: u64,
    /// An earlier session of the same client, whose connection the reactor must drop.
    pub replaced: Option<SessionId>,
}

impl Context<'_, '_> {
    /// Opens the client's session, or logs why not.
    pub fn open_session(
        &mut self,
        origin: &Origin,
        client: Option<u64>,
        token: &str,
        has_proved_ownership: bool,
    ) -> Result<(), Refusal> {
        let hello = Hello {
            client,
            credentials: Credentials {
                token,
                channel: origin.channel,
                has_proved_ownership,
                remote: origin.remote.as_deref(),
            },
            first_message_id: MessageId::new(system_random(), 1),
        };
        self.replaced = self.stage.open_session(self.session, &hello).inspect_err(|refusal| {
            self.logs.strangers.log("a client", &origin.from, &refusal.message);
        })?;
        Ok(())
    }

    /// Opens the session of a connection's client, and ends the connection's time limit for that.
    pub fn admit(
        &mut self,
        connection: &mut Connection,
        client: Option<u64>,
        token: &str,
        has_proved_ownership: bool,
    ) -> Result<(), Refusal> {
        self.open_session(&connection.origin, client, token, has_proved_ownership)?;
        connection.admit_by = None;
        Ok(())
    }

    /// Makes a request of [`Admin`], and returns its reply unless that comes later.
    pub fn administer(
        &mut self,
        request: AdminRequest,
    ) -> Result<Option<AdminReply>, RequestError> {
        self.admin.handle(&mut self.stage, self.dialler, self.session, request)
    }

    pub fn log_if_forbidden(&mut self, error: &RequestError, Origin { from, remote, .. }: &Origin) {
        match error {
            RequestError::LacksPermission(cause) if remote.is_some() => {
                self.logs.users.log_line(&format!("refused {from}: {cause}"));
            }
            RequestError::LacksPermission(cause) => self.logs.users.log("a request", from, cause),
            // A client that can read the token proves that next, and asks again.
            RequestError::NeedsOwner => {
                self.logs.strangers.log("a request", from, "it needs owner.token");
            }
            _ => {}
        }
    }

    /// Begins a receive.
    pub fn receive(&mut self, receive: Receive) -> Result<(), RequestError> {
        let queue = receive.queue;
        let is_browse = matches!(receive.mode, ReceiveMode::Browse { .. });
        self.stage.receive(self.session, receive)?;
        if !is_browse {
            self.log_if_remote("receives from", queue);
        }
        Ok(())
    }

    /// Logs, once for each command, a queue that a client of another node sends to or receives from.
    pub fn log_if_remote(&mut self, verb: &str, queue: &str) {
        if let Some(caller) = self.stage.remote_caller(self.session) {
            let line = format!("{caller} {verb} {queue:?}, in remote command {}", caller.command);
            self.logs.users.log_line(&line);
        }
    }

    /// Whether a request must wait while the node asks the directory about something that it names.
    /// If so, the session is visited again when the answer has come.
    pub fn must_look_up(&mut self, subject: LookUp) -> bool {
        self.admin.directory.must_look_up(self.stage.node(), self.session, subject)
    }
}

/// What to tell a client of an error.
pub(crate) fn explain(error: RequestError) -> Refusal {
    error.into_refusal(|limit| {
        let limits = Limits::default();
        match limit {
            Limit::Leases => Some(limits.leases),
            Limit::Enlisted => Some(limits.enlisted),
            Limit::Transactions => Some(limits.transactions),
            Limit::Queues => Some(limits.queues),
            Limit::Credentials => Some(limits.credentials),
            Limit::Registers => Some(limits.registers),
            _ => None,
        }
    })
}

pub(crate) fn broker_settings(host: &Host) -> postroad_broker::Settings {
    let access = AccessPolicy {
        owner_token: host.owner_token.digest,
        requires_tokens: host.config().access.requires_client_tokens,
        is_insecure: host.config().access.is_insecure,
    };
    let call_timeout = host.config().call_timeout();
    postroad_broker::Settings { access, in_transit_bytes_max: in_transit_bytes_max(), call_timeout }
}

/// The most that the node's socket and a client's hold together. Linux lets them grow to 4 MiB and
/// 32 MiB, which is more than other systems do, and this machine may be set to allow more.
fn in_transit_bytes_max() -> u64 {
    /// What TLS and a client's library hold besides.
    const READ_AHEAD_BYTES: u64 = 256 * 1024;
    let largest = |name: &str, usual: u64| {
        let sizes =
            std::fs::read_to_string(format!("/proc/sys/net/ipv4/{name}")).unwrap_or_default();
        let allowed = sizes.split_whitespace().last().and_then(|size| size.parse().ok());
        usual.max(allowed.unwrap_or(0))
    };
    largest("tcp_wmem", 4 << 20) + largest("tcp_rmem", 32 << 20) + READ_AHEAD_BYTES
}
