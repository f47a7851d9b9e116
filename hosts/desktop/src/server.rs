//! The node's thread: starting it, mounting the store again after a failure, and stopping it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response};
use postroad_core::{Error, Limit, Node, Storage};
use postroad_std::{
    ByteStream, FileStorage, Folder, HeapMemory, Limits, SystemClock, system_random,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::engine::{Engine, Listening, Wakeups, drop_ballast_if_full, prepare_readers};
use crate::{Config, http, lobby};

/// How long to wait before mounting again after the storage has failed.
const REMOUNT_PAUSE: Duration = Duration::from_millis(500);

/// Why a node could not start, or did not stop cleanly. Its text names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(pub(crate) String);

impl ServerError {
    fn thread_died() -> Self {
        Self("the node's thread ended unexpectedly".to_owned())
    }
}

/// A running node. Dropping it stops the node, without waiting.
pub struct Server {
    started: Started,
    stop: oneshot::Sender<()>,
    ended: oneshot::Receiver<Result<(), ServerError>>,
}

struct Started {
    address: SocketAddr,
    http: Option<SocketAddr>,
    stomp: Option<SocketAddr>,
    name: String,
}

impl Server {
    /// Starts a node, and returns once it has recovered its store and accepts connections.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        let (started, ready) = oneshot::channel();
        let ((stop, stopping), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime =
                runtime.map_err(|error| ServerError(format!("cannot start the node: {error}")))?;
            let result = runtime.block_on(supervise(&config, started, stopping));
            // A name lookup may be stuck, and nothing waits for its answer.
            runtime.shutdown_background();
            result
        };
        let thread =
            std::thread::Builder::new().name("postroad".into()).spawn(move || end.send(run()));
        thread.map_err(|error| ServerError(format!("cannot start the node's thread: {error}")))?;
        match ready.await {
            Ok(started) => Ok(Self { started, stop, ended }),
            Err(_) => {
                Err(ended.await.ok().and_then(Result::err).unwrap_or_else(ServerError::thread_died))
            }
        }
    }

    /// Where it listens for clients and peers.
    pub fn address(&self) -> SocketAddr {
        self.started.address
    }

    /// Where it serves HTTP, if it does.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.started.http
    }

    /// Where it serves STOMP, if it does.
    pub fn stomp_address(&self) -> Option<SocketAddr> {
        self.started.stomp
    }

    /// The node's name.
    pub fn name(&self) -> &str {
        &self.started.name
    }

    /// Returns if the node ends without being asked to. [`stop`](Self::stop) then says why.
    pub async fn ended(&mut self) {
        self.stop.closed().await;
    }

    /// Stops the node cleanly, and returns once its folder is free.
    pub async fn stop(self) -> Result<(), ServerError> {
        drop(self.stop);
        self.ended.await.unwrap_or_else(|_| Err(ServerError::thread_died()))
    }
}

async fn bind(address: &str) -> Result<(SocketAddr, TcpListener), ServerError> {
    let listener = TcpListener::bind(address).await;
    listener.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
        ServerError(format!("cannot listen on {address}: {error}; choose another address"))
    })
}

async fn bind_if_given(
    address: &Option<String>,
) -> Result<(Option<SocketAddr>, Option<TcpListener>), ServerError> {
    Ok(match address {
        Some(address) => Some(bind(address).await?).unzip(),
        None => (None, None),
    })
}

async fn supervise(
    config: &Config,
    started: oneshot::Sender<Started>,
    stop: oneshot::Receiver<()>,
) -> Result<(), ServerError> {
    config.directory.check().map_err(|cause| ServerError(cause.to_owned()))?;
    config.access.check().map_err(ServerError)?;
    let folder = Folder::lock(&config.dir).map_err(|error| ServerError(error.to_string()))?;
    let (address, listener) = bind(&config.listen).await?;
    let (stomp, stomp_listener) = bind_if_given(&config.gateways.stomp).await?;
    let (http, http_listener) = match bind_if_given(&config.gateways.http).await {
        Err(error) if config.gateways.is_http_optional => {
            tracing::warn!("serving no HTTP: {error} with --http");
            (None, None)
        }
        bound => bound?,
    };
    if config.access.is_insecure {
        tracing::warn!(
            "INSECURE is set: whoever can reach {address} is trusted as if on this machine"
        );
    }
    let damage = config.prepare_keys(&config.advertised(address)).map_err(ServerError)?;
    damage.iter().for_each(|damage| tracing::error!("{damage}"));
    prepare_readers(config).map_err(ServerError)?;
    let tls = config.tls().map_err(ServerError)?;
    let (lobby, reception) = lobby::open();
    #[cfg(feature = "nats")]
    let (bridges, namer, stop) = crate::handover::start(config, lobby.clone(), stop)
        .map_err(|error| ServerError(format!("cannot start the bridges: {error}")))?;
    let mut stop = stop;
    let gateway = http_listener.map(|it| http::Gateway::start(it, &tls, lobby, address, config));
    let _gateway =
        gateway.transpose().map_err(|error| ServerError(format!("cannot serve HTTP: {error}")))?;
    http.iter().for_each(|at| tracing::info!("HTTP and the console are at http://{at}/"));
    stomp.iter().for_each(|at| tracing::info!("STOMP is at {at}"));
    let listening = Listening {
        listener,
        stomp: stomp_listener,
        http,
        reception,
        tls,
        damage,
        owner_token: config.owner_token().map_err(ServerError)?,
        #[cfg(feature = "nats")]
        bridges,
    };
    let (mut started, mut failure, mut limits) = (Some(started), None, config.limits());
    if !config.directory.is_given() {
        limits = limits.without_directory();
    }
    loop {
        let mut mounted = |node: &Node| match started.take() {
            Some(started) => {
                #[cfg(feature = "nats")]
                namer.send_replace(node.name().to_string());
                drop(started.send(Started { address, http, stomp, name: node.name().to_string() }))
            }
            None => {
                failure = None;
                tracing::info!("the storage works again");
            }
        };
        let serving =
            mount_and_serve(config, &limits, &folder, &listening, &mut stop, &mut mounted);
        let error = match serving.await {
            Ok(()) => return Ok(()),
            // The store remembers a part in the directory that the configuration does not repeat.
            Err(Ended::Node(Error::Limit(Limit::Objects | Limit::Sites)))
                if limits.objects == 0 =>
            {
                limits = config.limits();
                continue;
            }
            Err(Ended::Node(error)) => ServerError(explain(error, config, &folder)),
            Err(Ended::Host(error)) => error,
        };
        if started.is_some() || stop.is_terminated() {
            return Err(error);
        }
        if failure.replace(error.0.clone()).is_none() {
            tracing::error!("{error}; nothing is accepted until the store mounts again");
        }
        let pause = tokio::time::sleep(REMOUNT_PAUSE);
        tokio::pin!(pause);
        loop {
            tokio::select! {
                () = &mut pause => break,
                _ = &mut stop => return Err(error),
                Ok((stream, _)) = listening.listener.accept() => {
                    tokio::spawn(turn_away(stream, error.0.clone()));
                }
                (pipe, _) = std::future::poll_fn(|it| listening.reception.poll_next(it)) => {
                    tokio::spawn(turn_away(pipe, error.0.clone()));
                }
            }
        }
    }
}

/// Why a mount failed, or did not last.
enum Ended {
    Node(Error),
    Host(ServerError),
}

async fn mount_and_serve(
    config: &Config,
    limits: &Limits,
    folder: &Folder,
    listening: &Listening,
    stop: &mut oneshot::Receiver<()>,
    mounted: &mut dyn FnMut(&Node),
) -> Result<(), Ended> {
    // On a full disk that copies on write, even a mount needs this room.
    if let Some(database) = config.database_file().filter(|_| config.history.retention.is_some()) {
        drop_ballast_if_full(&database);
    }
    let wakeups = Arc::new(Wakeups::default());
    let woken = wakeups.clone();
    let storage = FileStorage::open(folder, config.store_bytes, move || woken.wake_engine());
    let mut storage = storage.map_err(|error| Ended::Host(ServerError(error.to_string())))?;
    let mut memory = HeapMemory::new(limits, &storage.geometry(), storage.message_files_found());
    let clock = config.trust_clock.map_or_else(SystemClock::detect, SystemClock::new);
    let mut settings = postroad_core::Config::default();
    (settings.name, settings.routes, settings.relay) =
        (config.name.clone(), &config.routes, config.relay);
    (settings.retry_ms_max, settings.body_bytes_max) =
        (config.reconnect_ms_max, config.message_bytes_max);
    (settings.quota, settings.peer_quota) = (config.quota, config.peer_quota);
    let forward = config.history.destinations();
    (settings.forward, settings.peer_bandwidth) = (&forward, config.peer_bandwidth);
    settings.health = config.gateways.health;
    settings.has_database = config.database().is_some();
    let key = config.private_key().map_err(|cause| Ended::Host(ServerError(cause)))?;
    let trusted = config.access.trusted();
    settings.keys.own = Some((&key, system_random));
    settings.keys.trusted = &trusted;
    let advertised =
        listening.listener.local_addr().map_or(String::new(), |bound| config.advertised(bound));
    settings.directory = config.directory.settings(&advertised);

    let node = Node::mount(&mut storage, &clock, &mut system_random, memory.lend(), &settings);
    let engine =
        node.and_then(|node| Engine::new(node, &clock, config, folder, listening, wakeups));
    let mut engine = engine.map_err(Ended::Node)?;
    mounted(engine.node());
    let result =
        engine.run(stop).await.map_err(|error| ServerError(explain(error, config, folder)));
    engine.close(result.as_ref().err().map_or("the node is stopping", |error| &error.0));
    result.map_err(Ended::Host)
}

fn explain(error: Error, config: &Config, folder: &Folder) -> String {
    let dir = config.dir.display();
    match error {
        Error::Storage => format!(
            "the node's storage failed: {}",
            folder.last_error().unwrap_or_else(|| error.to_string())
        ),
        Error::OtherName => {
            format!(
                "cannot use {dir}: {error}; leave the name out to keep that one, or use another folder"
            )
        }
        Error::Invalid(postroad_core::Argument::NoController) => {
            "this role needs --controller: the PEC for a PSC, and otherwise the site's PSC"
                .to_owned()
        }
        Error::NoCheckpoint | Error::BadRecord => {
            format!("cannot use {dir}: {error}; `postroad salvage` can get its messages out")
        }
        _ => format!("cannot use {dir}: {error}"),
    }
}

/// Tells a client why there is no node just now. A peer is simply hung up on.
async fn turn_away(mut stream: impl ByteStream, message: String) -> std::io::Result<()> {
    let mut greeting = [0; 256];
    let length = tokio::time::timeout(REMOUNT_PAUSE, stream.read(&mut greeting)).await??;
    if greeting[..length].starts_with(wire::MAGIC) {
        let mut frame = BytesMut::new();
        wire::put(
            &mut frame,
            &Response::Closing { code: ErrorKind::Unavailable as u8, message: &message },
            &[],
        );
        stream.write_all(&frame).await?;
    }
    Ok(())
}
