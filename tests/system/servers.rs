//! Debian's servers on loopback, for the tests and the benchmarks.
#![allow(dead_code, reason = "each program uses its own part")]

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const NOBODY: u32 = 65_534;

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn await_start(log: &Path, mut is_ready: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_ready() {
        assert!(start.elapsed().as_secs() < 120, "{}", std::fs::read_to_string(log).unwrap());
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn appending(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

fn signal(name: &str, process: u32) {
    assert!(Command::new("kill").args([name, &process.to_string()]).status().unwrap().success());
}

pub struct Postgres {
    pub port: u16,
    process: Option<Child>,
    pub folder: TempDir,
}

impl Postgres {
    /// A server that trusts the user `admin`, and wants a password of any other.
    pub fn new(folder: TempDir) -> Self {
        let mut server = Self { port: free_port(), process: None, folder };
        // Any file will do: writing it gives the folder to the server's user.
        server.put("settings", "");
        let flags = ["--no-sync", "--encoding=UTF8", "--no-locale", "--username=admin", "data"];
        let made = server.program("initdb").args(flags).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let rules = "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        server.put("data/pg_hba.conf", rules);
        server.start();
        server
    }

    /// PostgreSQL will not run as root.
    fn user(&self) -> Option<u32> {
        if std::fs::metadata("/proc/self").unwrap().uid() == 0 { Some(NOBODY) } else { None }
    }

    /// Writes a file that is the server's alone.
    pub fn put(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))
            .unwrap();
        [&path, self.folder.path()].iter().for_each(|path| chown(path, self.user(), None).unwrap());
        path
    }

    fn program(&self, name: &str) -> Command {
        let versions =
            std::fs::read_dir("/usr/lib/postgresql").expect("install Debian's postgresql");
        let paths = versions.map(|version| version.unwrap().path().join("bin").join(name));
        let mut command = Command::new(paths.filter(|path| path.exists()).max().unwrap());
        self.user().into_iter().for_each(|user| _ = command.uid(user).gid(user));
        command.current_dir(&self.folder);
        command
    }

    pub fn start(&mut self) {
        let mut command = self.program("postgres");
        let log = self.folder.path().join("log");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command.arg("-k").arg(self.folder.path());
        self.process = Some(command.stderr(appending(&log)).spawn().unwrap());
        await_start(&log, || self.attempt("postgres", "SELECT 1").status.success());
    }

    /// Ends all its processes at once, so that it must recover when it next starts.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            signal("-QUIT", process.id());
            process.wait().unwrap();
        }
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://admin@127.0.0.1:{}/{database}", self.port)
    }

    fn attempt(&self, database: &str, sql: &str) -> Output {
        self.program("psql").args(["-XAtq", "-c", sql, &self.url(database)]).output().unwrap()
    }

    #[track_caller]
    pub fn sql(&self, database: &str, sql: &str) -> String {
        let output = self.attempt(database, sql);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Which nats-server to run.
#[derive(Clone, Copy)]
pub enum NatsVersion {
    /// The machine's own, which is 2.9 in Debian 12.
    Installed,
    /// Debian sid's, which `tests/system/install` unpacks.
    Newest,
}

pub struct Nats {
    version: NatsVersion,
    pub name: String,
    pub port: u16,
    pub process: Option<Child>,
    folder: TempDir,
}

impl Nats {
    /// A server with JetStream, and more lines for its configuration.
    pub fn new(folder: TempDir, name: &str, more: &str) -> Self {
        Self::of_version(NatsVersion::Installed, folder, name, more)
    }

    pub fn of_version(version: NatsVersion, folder: TempDir, name: &str, more: &str) -> Self {
        let port = free_port();
        let settings = format!("server_name: {name}\nlisten: 127.0.0.1:{port}\n{more}\n");
        let jetstream =
            if more.contains("jetstream") { "" } else { "jetstream { store_dir: data }" };
        std::fs::write(folder.path().join("nats.conf"), settings + jetstream).unwrap();
        let mut server = Self { version, name: name.to_owned(), port, process: None, folder };
        server.start();
        server
    }

    pub fn cluster(folder: impl FnMut() -> TempDir) -> [Self; 3] {
        Self::cluster_of_version(NatsVersion::Installed, folder)
    }

    pub fn cluster_of_version(
        version: NatsVersion,
        mut folder: impl FnMut() -> TempDir,
    ) -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        ports.map(|port| {
            let cluster =
                format!("cluster {{ name: centre, listen: 127.0.0.1:{port}, routes: {routes:?} }}");
            Self::of_version(version, folder(), &format!("n{port}"), &cluster)
        })
    }

    pub fn start(&mut self) {
        let log = self.folder.path().join("log");
        let start = |program| {
            Command::new(program)
                .args(["-c", "nats.conf"])
                .current_dir(&self.folder)
                .stderr(appending(&log))
                .spawn()
        };
        let process = match self.version {
            NatsVersion::Installed => {
                start("nats-server").or_else(|_| start("/usr/sbin/nats-server"))
            }
            NatsVersion::Newest => {
                start(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/nats-server-sid"))
            }
        };
        self.process = Some(process.expect("run tests/system/install"));
        await_start(&log, || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and(process.wait()).unwrap();
        }
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Debian's InfluxDB or VictoriaMetrics, neither of which reports to anyone.
pub struct Engine {
    pub address: String,
    pub folder: TempDir,
    command: Command,
    process: Option<Child>,
}

impl Engine {
    /// `more` is added to the settings, whose last section is `[data]`.
    pub fn influxdb(folder: TempDir, more: &str) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let path = folder.path().display();
        let backup_port = free_port();
        let settings = format!(
            "reporting-enabled = false\nreporting-disabled = true\nbind-address = '127.0.0.1:{backup_port}'\n\
             [meta]\ndir = '{path}/meta'\n[monitor]\nstore-enabled = false\n[http]\nbind-address = '{address}'\n\
             [data]\ndir = '{path}/data'\nwal-dir = '{path}/wal'\n{more}"
        );
        let file = folder.path().join("influxdb.conf");
        std::fs::write(&file, settings).unwrap();
        let mut command = Command::new("influxd");
        command.arg("-config").arg(file);
        Self::started(address, folder, command)
    }

    pub fn victoria_metrics(folder: TempDir) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new("victoria-metrics");
        command
            .args(["-retentionPeriod=100y", "-httpListenAddr", &address, "-storageDataPath"])
            .arg(folder.path());
        Self::started(address, folder, command)
    }

    fn started(address: String, folder: TempDir, mut command: Command) -> Self {
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut engine = Self { address, folder, command, process: None };
        engine.start();
        engine
    }

    pub fn start(&mut self) {
        let process = self.process.insert(self.command.spawn().unwrap());
        let start = Instant::now();
        while TcpStream::connect(&self.address).is_err() {
            assert!(
                process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 120,
                "the engine does not start"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Sends a signal, such as `TERM` or `KILL`, and waits for the end.
    pub fn stop(&mut self, signal: &str) {
        if let Some(mut process) = self.process.take() {
            let _ = Command::new("kill").args(["-s", signal, &process.id().to_string()]).status();
            let _ = process.wait();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop("KILL");
    }
}
