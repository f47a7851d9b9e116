//! Tests that need programs from outside: the firmware in QEMU, serial ports made by socat, slapd,
//! PostgreSQL and nats-server. `tests/system/run` installs those, builds the firmware and runs this.

mod accounts;
mod clocks;
mod deleting;
mod faketime;
mod history;
mod history_clocks;
mod hubs;
mod influx_sink;
mod influxdb;
mod ldap;
mod nats;
mod plain_http;
mod postgres;
mod questions;
mod readers;
mod servers;
mod small_disk;
mod support;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use defmt_decoder::{DecodeError, Table};
use object::{Object, ObjectSection};
use postgres as database;
use postroad_core::access::{PrivateKey, PublicKey};
use support::{Node, Running, eventually, numbered_lines};

/// The firmware under QEMU. Its flash is a file in `folder`, and its UART listens on `port`.
struct Device {
    image: PathBuf,
    folder: tempfile::TempDir,
    port: u16,
    log: Arc<Mutex<Vec<String>>>,
    running: Option<(Running, JoinHandle<()>)>,
}

impl Device {
    fn new(program: &str) -> Self {
        let images =
            std::env::var_os("POSTROAD_FIRMWARE").expect("run this through tests/system/run");
        Self {
            image: Path::new(&images).join(program),
            folder: tempfile::tempdir().unwrap(),
            port: servers::free_port(),
            log: Arc::default(),
            running: None,
        }
    }

    fn boot(&mut self) {
        let mut qemu = Command::new("qemu-system-arm");
        qemu.args([
            "-machine",
            "mps2-an386",
            "-nic",
            "none",
            "-display",
            "none",
            "-monitor",
            "none",
        ]);
        qemu.args(["-semihosting-config", "enable=on,target=native", "-serial"]);
        qemu.arg(format!("tcp:127.0.0.1:{},server=on,wait=off,nodelay=on", self.port))
            .arg("-kernel")
            .arg(&self.image);
        let child = qemu
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let mut process = Running(child.expect("qemu-system-arm is installed"));
        let mut output = process.0.stdout.take().unwrap();
        let log = self.log.clone();
        let image = std::fs::read(&self.image).unwrap();
        let reader = std::thread::spawn(move || {
            let table = Table::parse(&image).unwrap().expect("the image logs with defmt");
            let mut decoder = table.new_stream_decoder();
            let mut bytes = [0; 4096];
            while let length @ 1.. = output.read(&mut bytes).unwrap() {
                decoder.received(&bytes[..length]);
                loop {
                    match decoder.decode() {
                        Ok(frame) => log.lock().unwrap().push(frame.display_message().to_string()),
                        Err(DecodeError::UnexpectedEof) => break,
                        Err(error) => panic!("the log does not decode: {error}"),
                    }
                }
            }
        });
        self.running = Some((process, reader));
    }

    /// Kills QEMU, wherever the firmware is.
    fn cut_power(&mut self) {
        let (mut process, reader) = self.running.take().unwrap();
        assert_eq!(
            process.0.try_wait().unwrap(),
            None,
            "it stopped by itself: {:?}",
            self.log.lock().unwrap().last()
        );
        drop(process);
        reader.join().unwrap();
    }

    /// The numbers that follow `prefix` in the log.
    fn logged(&self, prefix: &str) -> Vec<u64> {
        let number = |line: &String| line.strip_prefix(prefix)?.split(' ').next()?.parse().ok();
        self.log.lock().unwrap().iter().filter_map(number).collect()
    }

    fn acknowledged(&self) -> u64 {
        self.logged("queued reading ").last().copied().unwrap_or(0)
    }

    /// Boots it, and cuts the power at a random moment, in the mount or after it.
    fn suffer(&mut self, random: &mut fastrand::Rng, longest_ms: u64) {
        self.boot();
        std::thread::sleep(Duration::from_millis(random.u64(30..longest_ms)));
        self.cut_power();
    }

    fn check_budgets(&self, code_kib: u64, ram_kib: u64) {
        let (code, statics) = self.sizes();
        let stack = self.logged("peak stack ").into_iter().max().unwrap();
        let code_max = code_kib * 1024;
        let ram = statics + stack;
        let ram_max = ram_kib * 1024;
        println!(
            "{}: code {code} of {code_max} bytes; RAM {ram} of {ram_max} bytes \
             ({statics} static, {stack} peak stack)",
            self.image.file_name().unwrap().display(),
        );
        assert!(code <= code_max && ram <= ram_max, "over budget");
    }

    /// The bytes of flash and of RAM that the image takes.
    fn sizes(&self) -> (u64, u64) {
        let image = std::fs::read(&self.image).unwrap();
        let image = object::File::parse(&*image).unwrap();
        let total = |names: &[&str]| {
            names
                .iter()
                .filter_map(|name| image.section_by_name(name))
                .map(|section| section.size())
                .sum()
        };
        (
            total(&[".vector_table", ".text", ".rodata", ".data"]),
            total(&[".data", ".bss", ".uninit"]),
        )
    }
}

fn readings_and_commands_cross_a_gateway_through_power_cuts(program: &str, seed: u64) {
    let mut device = Device::new(program);
    let mut random = fastrand::Rng::with_seed(seed);
    // Until there is a backlog of several erase blocks.
    while device.acknowledged() < 100 {
        device.suffer(&mut random, 1500);
    }
    let hub = Node::start("HQ.HUB", &["--route", "FIELD.WELL7=FIELD.GATE"]);
    hub.run(&["queue", "create", "readings"]);
    hub.run(&["send", "FIELD.WELL7/commands", "open valve 3"]);
    let line = format!("FIELD.WELL7=serial-tcp:127.0.0.1:{}", device.port);
    let gate = Node::start("FIELD.GATE", &["--peer", &line, "--peer", &hub.as_peer()]);
    (0..8).for_each(|_| device.suffer(&mut random, 2000));

    // A long command crosses in fragments.
    let long_command = format!("set table {}", "0123456789".repeat(150));
    hub.run(&["send", "FIELD.WELL7/commands", &long_command]);
    let calls_before = device.logged("hung up with ").len();
    device.boot();
    let obeyed = |device: &Device, command: &str| {
        device
            .log
            .lock()
            .unwrap()
            .iter()
            .any(|line| line.starts_with("command") && line.contains(command))
    };
    eventually("the commands arrive", || {
        obeyed(&device, "open valve 3") && obeyed(&device, "of 1510 bytes")
    });
    eventually("it has drained and slept twice", || {
        device.logged("hung up with ").len() >= calls_before + 2
    });
    device.cut_power();
    let peers = gate.status()["peers"].as_array().unwrap().clone();
    let is_reported = |peer: &serde_json::Value| {
        peer["name"] == "FIELD.WELL7" && peer["reported_backlog"].is_u64()
    };
    assert!(peers.iter().any(is_reported), "{peers:?}");
    let commands = |device: &Device| device.logged("command of ");
    let acknowledged = device.acknowledged() as usize;
    let before = commands(&device);
    assert_eq!(before.iter().filter(|bytes| **bytes == 1510).count(), 1);
    device.boot();
    eventually("it is running again", || device.acknowledged() as usize > acknowledged + 20);
    assert_eq!(commands(&device), before, "an acknowledged command came again");
    let mut readings = hub.receive("readings", acknowledged);
    device.cut_power();
    readings += &hub.run(&["receive", "readings", "--all"]);
    for (at, reading) in readings.lines().enumerate() {
        assert!(
            reading.starts_with(&format!("reading={} ", at + 1)),
            "number {} is {reading}",
            at + 1
        );
    }

    println!("{program}: {acknowledged} acknowledged readings arrived once and in order");
    device.check_budgets(96, 24);
}

#[test]
fn the_historian_forwards_every_sample_dates_those_it_can_and_keeps_its_budgets() {
    samples_cross_a_gateway_through_power_cuts("historian", 128);
}

#[test]
fn with_keys_from_the_factory_it_does_the_same_over_an_encrypted_line() {
    samples_cross_a_gateway_through_power_cuts("sealed", 160);
}

fn samples_cross_a_gateway_through_power_cuts(program: &str, code_kib: u64) {
    let mut device = Device::new(program);
    let mut random = fastrand::Rng::with_seed(3);
    let own = PrivateKey::from_bytes(&[9; 32]);
    let mut gate = Node::start("FIELD.GATE", &[]);
    let gate_key: PublicKey = gate.run(&["key", "show"]).trim().parse().unwrap();
    std::fs::write(device.folder.path().join("keys.bin"), [[9; 32], gate_key.0].concat()).unwrap();
    if program == "sealed" {
        gate.run(&["peer", "trust", "FIELD.WELL7", &own.public().to_string()]);
    }
    let scans = |device: &Device| device.logged("recorded scan ").last().copied().unwrap_or(0);
    let began = jiff::Timestamp::now();
    // These boots never learn the time.
    while scans(&device) < 100 {
        device.suffer(&mut random, 1500);
    }
    let undatable = scans(&device);
    let hub = Node::start("HQ.HUB", &["--route", "FIELD.WELL7=FIELD.GATE"]);
    // The next boot learns the time only after it has recorded for a while.
    device.boot();
    eventually("it is running", || scans(&device) > undatable + 20);
    let line = format!("FIELD.WELL7=serial-tcp:127.0.0.1:{}", device.port);
    gate.arguments.extend(["--peer".into(), line, "--peer".into(), hub.as_peer()]);
    gate.restart();
    let export =
        |more: &[&str]| hub.objects(&[&["history", "export", "--point", "scan"], more].concat());
    let numbers = |samples: &[serde_json::Value]| {
        samples.iter().map(|sample| sample["value"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    eventually("they are dated", || numbers(&export(&[])).contains(&(undatable + 2)));
    let mut told = serde_json::Value::Null;
    // A noisy line may start a new session, which ends a call.
    eventually("the device gives its status", || {
        let output = hub.attempt(&["status", "--json", "--at", "FIELD.WELL7"]);
        told = serde_json::from_slice(&output.stdout).unwrap_or_default();
        output.status.success()
    });
    assert_eq!(told["version"], env!("CARGO_PKG_VERSION"));
    assert!(told["device"]["sample_age_ms"].is_u64() && told["store_bytes_max"].as_u64() > Some(0));
    assert_eq!(hub.status()["sites"][1]["via"], "FIELD.GATE");
    device.cut_power();
    (0..6).for_each(|_| device.suffer(&mut random, 2500));

    let acknowledged = scans(&device);
    device.boot();
    eventually("later samples arrive", || {
        numbers(&export(&[])).last() > Some(&(acknowledged + 40))
    });
    device.cut_power();
    let dated = export(&[]);
    let undated = export(&["--undated"]);
    let mut all = [numbers(&dated), numbers(&undated)].concat();
    all.sort();
    all.truncate(acknowledged as usize);
    assert_eq!(all, Vec::from_iter(1..=acknowledged));
    assert!(numbers(&undated).contains(&undatable) && numbers(&dated).is_sorted());
    for sample in &dated {
        let time: jiff::Timestamp = sample["time"].as_str().unwrap().parse().unwrap();
        // The emulator's clock loses ticks on a busy machine.
        assert!(time.duration_since(began).abs() < jiff::SignedDuration::from_mins(10), "{sample}");
        assert_eq!(sample["source"], "FIELD.WELL7");
    }
    // The device's arithmetic must agree with the hub's, or these would not be what it measures.
    let pressures = hub.objects(&["history", "export", "--point", "pressure"]);
    assert!(pressures.len() >= dated.len());
    for pressure in pressures.iter().map(|sample| sample["value"].as_f64().unwrap()) {
        assert!((38_000..38_500).any(|kpa| f64::from(kpa) / 1000.0 == pressure), "{pressure}");
    }
    println!(
        "{program}: {acknowledged} acknowledged scans arrived once, {} undated",
        undated.len()
    );
    device.check_budgets(code_kib, 40);
}

#[test]
fn the_appliance_in_a_plain_loop_loses_nothing_and_keeps_its_budgets() {
    readings_and_commands_cross_a_gateway_through_power_cuts("appliance", 1);
}

#[test]
fn the_appliance_in_embassy_tasks_loses_nothing_and_keeps_its_budgets() {
    readings_and_commands_cross_a_gateway_through_power_cuts("embassy", 2);
}

#[test]
fn two_nodes_talk_over_serial_ports_and_carry_on_after_either_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let ports = ["near", "far"].map(|name| folder.path().join(name));
    let ends =
        ports.each_ref().map(|port| format!("pty,raw,echo=0,ignoreeof,link={}", port.display()));
    let _cable = Running(Command::new("socat").args(ends).spawn().expect("socat is installed"));
    eventually("the ports exist", || ports.iter().all(|port| port.exists()));
    let mut nodes = [("FIELD.WELL7", "HQ.HUB", &ports[0]), ("HQ.HUB", "FIELD.WELL7", &ports[1])]
        .map(|(name, peer, port)| {
            Node::start(name, &["--peer", &format!("{peer}=serial:{}@115200", port.display())])
        });
    for node in &nodes {
        node.run(&["queue", "create", "q"]);
    }
    for at in 0..2 {
        nodes[0].send_lines("HQ.HUB/q", &numbered_lines(at * 2000..(at + 1) * 2000));
        nodes[1].send_lines("FIELD.WELL7/q", &numbered_lines(at * 2000..(at + 1) * 2000));
        nodes[at].restart();
    }
    for node in &nodes {
        assert_eq!(node.receive("q", 4000), numbered_lines(0..4000));
    }
}
