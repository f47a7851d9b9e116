//! A proxy that stands for a bad line between two nodes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Line {
    pub address: String,
    /// How many bytes have crossed, both ways.
    pub crossed_bytes: AtomicU64,
    /// If not zero, a connection is cut once this many bytes have crossed it one way.
    pub cut_after_bytes: AtomicU64,
    pub cuts: AtomicU64,
    /// How long the line holds what it is given.
    pub delay_ms: AtomicU64,
    /// The line swallows what it is given, and tells neither end.
    pub is_dead: AtomicBool,
    /// If not zero, a connection that has been silent for this long goes dead, as it does at a NAT.
    pub forgets_after_ms: AtomicU64,
}

impl Line {
    pub fn to(node: &str) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let line = Arc::new(Self {
            address: listener.local_addr().unwrap().to_string(),
            ..Self::default()
        });
        let node = node.to_owned();
        let shared = line.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&node) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let [from, to] = [from, to].map(|stream| stream.try_clone().unwrap());
                    let line = shared.clone();
                    std::thread::spawn(move || line.carry(from, to));
                }
            }
        });
        line
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 16 * 1024];
        let mut carried_bytes = 0;
        to.set_nodelay(true).unwrap();
        let mut carried_at = Instant::now();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let silent_ms = carried_at.elapsed().as_millis() as u64;
            let is_forgotten = (1..silent_ms).contains(&self.forgets_after_ms.load(SeqCst));
            if self.is_dead.load(SeqCst) || is_forgotten {
                continue;
            }
            carried_at = Instant::now();
            std::thread::sleep(Duration::from_millis(self.delay_ms.load(SeqCst)));
            carried_bytes += length as u64;
            if (1..carried_bytes).contains(&self.cut_after_bytes.load(SeqCst)) {
                self.cuts.fetch_add(1, SeqCst);
                break;
            }
            self.crossed_bytes.fetch_add(length as u64, SeqCst);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        // Either end may have closed already.
        let _ = from.shutdown(Shutdown::Both);
        let _ = to.shutdown(Shutdown::Both);
    }
}
