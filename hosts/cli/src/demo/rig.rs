//! The demo's equipment: node processes that can be killed, and a cable that can be cut.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use postroad_client::{Client, ClientOptions};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;

/// The cable carries one piece in each tick, so that there is time to watch a backlog drain.
const TICK: Duration = Duration::from_millis(10);

/// A `postroad serve` process, which is killed when this is dropped.
pub struct Process {
    arguments: Vec<OsString>,
    child: Option<Child>,
    pub address: String,
}

impl Process {
    pub async fn start(folder: &Path, name: &str, more: &[&str]) -> Result<Self> {
        let fixed = ["serve", "--name", name, "--set", "RECONNECT_MAX=200ms", "--set", "http=off"];
        let mut arguments: Vec<OsString> = fixed.iter().chain(more).map(OsString::from).collect();
        arguments.extend(["--dir".into(), folder.join(name).into()]);
        let mut process = Self { arguments, child: None, address: "127.0.0.1:0".to_owned() };
        process.restart().await?;
        Ok(process)
    }

    /// Starts it on the address that it had.
    pub async fn restart(&mut self) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&self.arguments).args(["--listen", &self.address]);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let ready =
            BufReader::new(child.stdout.take().context("no output")?).lines().next_line().await?;
        let address = ready.as_deref().and_then(|line| line.split_once("ready on "));
        self.address =
            address.context("a node did not start; try `postroad serve` to see why")?.1.to_owned();
        self.child = Some(child);
        Ok(())
    }

    /// Kills it with no warning, and returns its process id.
    pub async fn kill(&mut self) -> Result<u32> {
        let id = self.id();
        self.child.take().context("it is not running")?.kill().await?;
        Ok(id)
    }

    pub fn id(&self) -> u32 {
        self.child.as_ref().and_then(Child::id).unwrap_or(0)
    }

    pub async fn client(&self) -> Result<Client> {
        let mut options = ClientOptions::default();
        options.retry_for = Duration::from_secs(60);
        Ok(Client::connect_with(&self.address, options).await?)
    }
}

/// Forwards connections to a node while it is plugged in.
pub struct Cable {
    pub address: String,
    plugged: watch::Sender<bool>,
    carried: Arc<AtomicUsize>,
}

impl Cable {
    pub async fn lay(to: &str, bytes_per_second: usize) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let to = to.to_owned();
        let (plugged, state) = watch::channel(true);
        let piece_bytes = (bytes_per_second as f64 * TICK.as_secs_f64()) as usize;
        let carried = Arc::new(AtomicUsize::new(0));
        let meter = carried.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let to = to.clone();
                let mut state = state.clone();
                let meter = meter.clone();
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = state.wait_for(|plugged| !plugged) => {}
                        _ = relay(near, &to, piece_bytes, &meter) => {}
                    }
                });
            }
        });
        Ok(Self { address, plugged, carried })
    }

    /// The bytes that have crossed it, in either direction.
    pub fn carried(&self) -> usize {
        self.carried.load(Ordering::Relaxed)
    }

    pub fn set_plugged(&self, plugged: bool) {
        self.plugged.send_replace(plugged);
    }
}

async fn relay(
    mut near: TcpStream,
    to: &str,
    piece_bytes: usize,
    meter: &AtomicUsize,
) -> std::io::Result<()> {
    let mut far = TcpStream::connect(to).await?;
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let (near_in, near_out) = near.split();
    let (far_in, far_out) = far.split();
    let one_way = async |mut from: ReadHalf<'_>, mut to: WriteHalf<'_>| {
        let mut piece = vec![0; piece_bytes];
        while let length @ 1.. = from.read(&mut piece).await? {
            to.write_all(&piece[..length]).await?;
            meter.fetch_add(length, Ordering::Relaxed);
            tokio::time::sleep(TICK.mul_f64(length as f64 / piece_bytes as f64)).await;
        }
        Ok(())
    };
    tokio::select! {
        result = one_way(near_in, far_out) => result,
        result = one_way(far_in, near_out) => result,
    }
}
