//! Trying a URL's hosts in turn, until one gives the session that it asks for.
//!
//! The socket and TLS are set up here, since the driver knows only some of libpq's parameters, and
//! would wait for ever at a host that accepts a connection and says nothing.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::authentication::{AlreadyNegotiated, Checked, Transport};
use super::explain;
use crate::postgres::url::{Encryption, Host, PostgresUrl};

/// The message that asks a server whether it has TLS: its length, and a code.
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// Why an attempt failed.
struct Failure {
    cause: String,
    /// The server has no rule that lets this user in over TLS.
    is_refused_over_tls: bool,
}

impl<E: std::fmt::Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { cause: error.to_string(), is_refused_over_tls: false }
    }
}

fn in_order<T>(url: &PostgresUrl, items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().enumerate().collect();
    if url.is_shuffled {
        let random = RandomState::new();
        items.sort_by_key(|(at, _)| random.hash_one(at));
    }
    items.into_iter().map(|(_, item)| item).collect()
}

async fn open_tcp(url: &PostgresUrl, address: SocketAddr) -> Result<Box<dyn Transport>, Failure> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(url.tcp_user_timeout))?;
    if let Some(keepalive) = &url.keepalive {
        socket.set_tcp_keepalive(keepalive)?;
    }
    Ok(Box::new(stream))
}

#[cfg(unix)]
async fn open_unix(url: &PostgresUrl, host: &Host) -> Result<Box<dyn Transport>, Failure> {
    // A name in the abstract namespace starts with a NUL.
    let folder = host.name.strip_prefix('@').map_or(host.name.clone(), |name| format!("\0{name}"));
    let stream =
        tokio::net::UnixStream::connect(format!("{folder}/.s.PGSQL.{}", host.port)).await?;
    if let Some(wanted) = &url.server_account {
        let id = stream.peer_cred()?.uid().to_string();
        let is_wanted_account = |line: &str| {
            let fields: Vec<_> = line.split(':').collect();
            matches!(fields[..], [name, _, number, ..] if name == wanted && number == id)
        };
        if !std::fs::read_to_string("/etc/passwd")?.lines().any(is_wanted_account) {
            return Err(format!(
                "the server runs as user {id}, which is not requirepeer's in /etc/passwd"
            )
            .into());
        }
    }
    Ok(Box::new(stream))
}

#[cfg(not(unix))]
async fn open_unix(_: &PostgresUrl, _: &Host) -> Result<Box<dyn Transport>, Failure> {
    Err("this system has no Unix sockets".into())
}

/// Makes one attempt to connect and log in. With no `address`, the host is a Unix socket.
async fn attempt(
    url: &PostgresUrl,
    host: &Host,
    address: Option<SocketAddr>,
    encryption: Encryption,
) -> Result<Client, Failure> {
    let mut login = url.login_at(host)?;
    let mut stream = match address {
        Some(address) => open_tcp(url, address).await?,
        None => open_unix(url, host).await?,
    };
    let has_tls = match encryption {
        _ if address.is_none() => false,
        Encryption::Off => false,
        Encryption::Direct => true,
        Encryption::Preferred | Encryption::Required => {
            stream.write_all(&TLS_REQUEST).await?;
            let has_tls = stream.read_u8().await? == b'S';
            if !has_tls && encryption == Encryption::Required {
                return Err("the server does not support TLS".into());
            }
            has_tls
        }
    };
    let mut binding = None;
    let mut was_asked = false;
    if has_tls {
        let (mut connector, identity) = url.tls.connector()?;
        let shake =
            MakeTlsConnect::<Box<dyn Transport>>::make_tls_connect(&mut connector, &host.name)?;
        let secured =
            shake.connect(stream).await.map_err(|error| format!("TLS failed: {error}"))?;
        binding = Some(secured.channel_binding());
        was_asked = identity.was_shown();
        stream = Box::new(secured);
    }
    if url.tls.must_be_asked_for_certificate && !was_asked {
        return Err("no certificate was asked for and shown, as sslcertmode=require wants".into());
    }

    login.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    let stream = Checked::new(stream, binding, url.methods.clone());
    let (client, connection) =
        login.connect_raw(stream, AlreadyNegotiated).await.map_err(|error| {
            let is_refused = error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
            Failure { cause: explain(&error), is_refused_over_tls: is_refused && has_tls }
        })?;
    tokio::spawn(connection);
    if let Some((condition, otherwise)) = url.wanted_session {
        let answer = client.simple_query(&format!("SELECT {condition}")).await;
        let is_true = |message: &_| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"));
        if !answer.map_err(|error| explain(&error))?.iter().any(is_true) {
            return Err(format!("{otherwise}; see target_session_attrs").into());
        }
    }
    Ok(client)
}

async fn try_host(url: &PostgresUrl, host: &Host) -> Result<Client, Failure> {
    let silence = || Failure::from(format!("no answer for {:?}", url.connect_timeout));
    let addresses = match host.address {
        _ if host.is_unix_socket() => vec![None],
        Some(address) => vec![Some(SocketAddr::new(address, host.port))],
        None => {
            let found = timeout(url.connect_timeout, lookup_host((&*host.name, host.port))).await;
            in_order(url, found.map_err(|_| silence())??.map(Some))
        }
    };
    let mut failures = Vec::new();
    for address in addresses {
        let both_ways = async {
            match attempt(url, host, address, url.encryption).await {
                Err(first)
                    if first.is_refused_over_tls && url.encryption == Encryption::Preferred =>
                {
                    attempt(url, host, address, Encryption::Off).await.map_err(|_| first)
                }
                result => result,
            }
        };
        match timeout(url.connect_timeout, both_ways).await.unwrap_or_else(|_| Err(silence())) {
            Ok(client) => return Ok(client),
            Err(failure) => failures.push(failure.cause),
        }
    }
    failures.dedup();
    Err(failures.join(", or ").into())
}

/// Connects. The connection runs as a task of the runtime that this is called in.
pub(super) async fn connect(url: &PostgresUrl) -> Result<Client, String> {
    let mut causes = Vec::new();
    for host in in_order(url, &url.hosts) {
        match try_host(url, host).await {
            Ok(client) => return Ok(client),
            Err(Failure { cause, .. }) if url.hosts.len() == 1 => causes.push(cause),
            Err(Failure { cause, .. }) => causes.push(format!("{host}: {cause}")),
        }
    }
    let mut cause = causes.join("; ");
    if cause.contains("invalid peer certificate") && !cause.contains("Revo") {
        cause += "; it must be of X.509 version 3, with the host in its subjectAltName";
    }
    Err(cause)
}
