//! A proxy between `postroad backup` and a node, which counts, holds back or refuses requests.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread::{self, JoinHandle};

use postroad_protocol::ErrorKind;
use postroad_protocol::wire::{self, Request, Response};

use crate::support::{Node, postroad};

/// What the proxy does with a request.
pub enum Verdict {
    Pass,
    /// Answer as the first release does a request that it does not know.
    Refuse,
    /// Close the connection, and take no other.
    Cut,
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; wire::LENGTH_BYTES];
    stream.read_exact(&mut frame)?;
    frame.resize(wire::LENGTH_BYTES + wire::next_length(&frame).unwrap(), 0);
    stream.read_exact(&mut frame[wire::LENGTH_BYTES..]).map(|()| frame)
}

/// Carries one connection, on which each request has one response. Gives the verdict that ended it.
fn carry(
    mut client: TcpStream,
    address: &str,
    judge: &mut dyn FnMut(&Request) -> Verdict,
    crossed_bytes: &mut usize,
) -> io::Result<Verdict> {
    let mut node = TcpStream::connect(address)?;
    let mut magic = *wire::MAGIC;
    client.read_exact(&mut magic)?;
    node.write_all(&magic)?;
    loop {
        let request = read_frame(&mut client)?;
        match judge(&wire::decode(&request[wire::LENGTH_BYTES..]).unwrap().0) {
            Verdict::Pass => node.write_all(&request)?,
            Verdict::Refuse => {
                let message = "the request is malformed, or needs a newer node";
                let code = ErrorKind::Invalid as u8;
                let closing = wire::encode(&Response::Closing { code, message });
                client
                    .write_all(&[&(closing.len() as u32).to_le_bytes()[..], &closing].concat())?;
                return client.shutdown(Shutdown::Both).map(|()| Verdict::Refuse);
            }
            Verdict::Cut => return Ok(Verdict::Cut),
        }
        let response = read_frame(&mut node)?;
        *crossed_bytes += request.len() + response.len();
        client.write_all(&response)?;
    }
}

/// Starts an update through a proxy, whose thread gives the bytes that crossed in both directions.
pub fn start_update(
    node: &Node,
    backup: &str,
    mut judge: impl FnMut(&Request) -> Verdict + Send + 'static,
) -> (Child, JoinHandle<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = postroad(&["backup", backup, "--update", "--json", "--retry-for", "0s"]);
    command.args(["--node", &listener.local_addr().unwrap().to_string()]);
    command.arg("--token-file").arg(node.folder().join("owner.token"));
    let address = node.address.clone();
    let proxy = thread::spawn(move || {
        let mut crossed_bytes = 0;
        loop {
            let (client, _) = listener.accept().unwrap();
            let ended = carry(client, &address, &mut judge, &mut crossed_bytes);
            if !matches!(ended, Ok(Verdict::Refuse)) {
                return crossed_bytes;
            }
        }
    });
    (command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), proxy)
}
