//! Running the `postroad` binary, and other servers, as child processes.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// A child process that is killed when this is dropped.
pub struct Process(pub Child);

/// A process's resident memory, in MiB.
pub fn resident_mib(process: &Child) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))
        .context("this needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The folder of this program, which is cargo's for the profile.
fn build_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.parent().context("no folder")?.to_owned())
}

/// A folder on the same disk as the build, since `/tmp` may be in RAM.
pub fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(build_folder()?)?)
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(([127, 0, 0, 1], crate::servers::free_port()).into())
}

/// Connects to a server that has just been started.
pub fn connect(address: SocketAddr) -> Result<TcpStream> {
    let start = Instant::now();
    loop {
        match TcpStream::connect(address) {
            Ok(stream) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
            Err(error) => ensure!(
                start.elapsed() < Duration::from_secs(120),
                "the server did not start: {error}"
            ),
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Builds the binary unless `POSTROAD` names one, and says where it is.
pub fn build() -> Result<PathBuf> {
    if let Some(binary) = std::env::var_os("POSTROAD") {
        return Ok(binary.into());
    }
    ensure!(!cfg!(debug_assertions), "run the benchmarks with --release");
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    ensure!(
        cargo.args(["build", "--quiet", "--release", "--package", "postroad"]).status()?.success(),
        "the build failed"
    );
    Ok(build_folder()?.join("postroad"))
}

/// Starts a node, and returns it with its address.
pub fn serve(binary: &Path, folder: &Path, flags: &[&str]) -> Result<(Process, String)> {
    let mut command = Command::new(binary);
    command
        .args(["serve", "--listen", "127.0.0.1:0", "--set", "http=off", "--dir"])
        .arg(folder)
        .args(flags);
    let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let ready = BufReader::new(process.0.stdout.take().context("no output")?)
        .lines()
        .next()
        .context("no node")??;
    Ok((process, ready.rsplit(' ').next().unwrap_or_default().to_owned()))
}
