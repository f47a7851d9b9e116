//! The thread that serves HTTP, and its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use postroad_protocol::NodeStatus;
use postroad_std::{ByteStream, claim_descriptors};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::caller::{HttpConnection, Shared};
use super::stall::WriteTimeout;
use crate::gateway::{Gateway, Port, Services};
use crate::reactor::{DESCRIPTORS_WANTED, GATEWAY_DESCRIPTORS_MAX, Origin};
use crate::tls::{Certificate, TLS_START};

/// How long a client has for its first byte, and then for TLS.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may be idle. It is over Telegraf's and Prometheus's usual periods.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const HEAD_BYTES_MAX: usize = 96 * 1024;
/// How long the last words of a closing connection have, to be read.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// HTTP may take no more than a quarter of what the process may open.
fn connections_max() -> usize {
    GATEWAY_DESCRIPTORS_MAX.min(claim_descriptors(DESCRIPTORS_WANTED) / 4)
}

/// A thread on which connections are served. Dropping it closes them all.
pub(super) struct HttpThread {
    pub runtime: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HttpThread {
    pub fn start() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopping) = oneshot::channel();
        let thread = std::thread::Builder::new().name("postroad-http".into()).spawn(move || {
            let _ = runtime.block_on(stopping);
        })?;
        Ok(Self { runtime: handle, running: Some((stop, thread)) })
    }
}

impl Drop for HttpThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Dropping the gateway closes the port and every connection.
pub(super) struct HttpGateway {
    address: SocketAddr,
    shared: Arc<Shared>,
    _thread: HttpThread,
}

impl HttpGateway {
    pub fn start(listener: TcpListener, services: &Services) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let thread = HttpThread::start()?;
        let listener = listener.into_std().and_then(|listener| {
            let _inside = thread.runtime.enter();
            TcpListener::from_std(listener)
        })?;
        let shared = Arc::new(Shared::new(services));
        thread.runtime.spawn(accept(listener, services.certificate.clone(), shared.clone()));
        tracing::info!("HTTP and the console are at http://{address}/");
        Ok(Self { address, shared, _thread: thread })
    }
}

impl Gateway for HttpGateway {
    fn port(&self) -> Option<&Port> {
        None
    }

    fn descriptors(&self) -> usize {
        connections_max()
    }

    fn describe(&self, status: &mut NodeStatus) {
        status.http = Some(self.address.to_string());
        self.shared.writes.describe(status);
    }
}

async fn accept(
    listener: TcpListener,
    certificate: watch::Receiver<Certificate>,
    shared: Arc<Shared>,
) {
    let limit = connections_max();
    let routes = super::routes();
    let room = Arc::new(Semaphore::new(limit));
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(permit) = room.clone().try_acquire_owned() else {
            let cause = format!("the node is at its limit of {limit} HTTP connections");
            shared.log_refusal(&from.to_string(), &cause);
            let head = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close";
            let answer = format!("{head}\r\nContent-Length: {}\r\n\r\n{cause}", cause.len());
            let _ = stream
                .into_std()
                .map(|mut stream| io::Write::write(&mut stream, answer.as_bytes()));
            continue;
        };
        let tls = certificate.borrow().acceptor.clone();
        let serving = serve(stream, from.into(), tls, shared.clone(), routes.clone());
        tokio::spawn(async move { drop((serving.await, permit)) });
    }
}

async fn serve(
    stream: TcpStream,
    mut origin: Origin,
    tls: TlsAcceptor,
    shared: Arc<Shared>,
    routes: Router,
) -> io::Result<()> {
    let mut first = [0];
    stream.set_nodelay(true)?;
    timeout(GREETING_TIMEOUT, stream.peek(&mut first)).await??;
    origin.channel.is_encrypted = first == [TLS_START];
    let stream = WriteTimeout::new(stream);
    let stream: Box<dyn ByteStream> = if origin.channel.is_encrypted {
        Box::new(timeout(GREETING_TIMEOUT, tls.accept(stream)).await??)
    } else {
        Box::new(stream)
    };
    serve_stream(stream, origin, shared, routes).await
}

pub(super) async fn serve_stream(
    stream: Box<dyn ByteStream>,
    origin: Origin,
    shared: Arc<Shared>,
    routes: Router,
) -> io::Result<()> {
    let connection = Arc::new(HttpConnection { origin, shared, idle: Mutex::new(None) });
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(connection.clone());
        routes.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(HEAD_BYTES_MAX);
    // Without vectored writes an answer could be copied, and outlast its charge.
    builder.writev(true);
    let serving = builder.serve_connection(TokioIo::new(stream), service);
    let mut stream = serving.without_shutdown().await.map_err(io::Error::other)?.io.into_inner();
    // To close with a refused body unread would reset the connection, and lose the refusal.
    let leaving = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(LEAVING_TIMEOUT, leaving).await?
}
