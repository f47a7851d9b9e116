//! Where a peer is, and opening a byte stream to it.

use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use postroad_core::LinkOptions;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_serial::SerialPortBuilderExt;

const DEFAULT_BAUD: u32 = 115_200;
/// Frames on a serial line are short, because one wrong byte costs a whole frame.
const SERIAL_FRAME_BYTES: usize = 512;
/// The window on a serial line is small, because all that follows a damaged frame is sent again.
const SERIAL_WINDOW_BYTES: u32 = 2048;

/// A stream of bytes in both directions.
pub trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

/// A stream that has just been opened.
pub struct Opened {
    /// The stream.
    pub stream: Box<dyn ByteStream>,
    /// Whether the other end is local: loopback, or a wire.
    pub is_local: bool,
    /// For TCP, our address and then the other end's.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Tcp(String),
    Serial { port: String, baud: u32 },
    SerialOverTcp(String),
}

/// Where to reach a peer.
///
/// | Spelling | Meaning |
/// |---|---|
/// | `HOST:PORT` | A node's TCP port |
/// | `serial:PORT` or `serial:PORT@BAUD` | A serial port, 8N1, at 115200 baud by default |
/// | `serial-tcp:HOST:PORT` | A serial line behind a terminal server or an emulator |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Kind);

/// Why text is not an [`Endpoint`], or not [`Endpoints`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    /// The text has none of the spellings.
    #[error("'{0}' is not HOST:PORT, serial:PORT[@BAUD] or serial-tcp:HOST:PORT")]
    Unknown(String),
    /// The text is not the one spelling that is allowed.
    #[error("'{}' is not HOST:PORT", .0.escape_debug())]
    NotTcp(String),
    /// A list has this address twice.
    #[error("{0} is given twice")]
    Repeated(String),
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let is_path = text.starts_with("/dev/");
        let kind = if let Some(address) = text.strip_prefix("serial-tcp:") {
            host_and_port(address).map(Kind::SerialOverTcp)
        } else if let Some(port) = text.strip_prefix("serial:").or(is_path.then_some(text)) {
            let (port, baud) = match port.rsplit_once('@') {
                Some((port, baud)) => (port, baud.parse().ok()),
                None => (port, Some(DEFAULT_BAUD)),
            };
            let baud = baud.filter(|baud| *baud > 0 && !port.is_empty());
            baud.map(|baud| Kind::Serial { port: port.to_owned(), baud })
        } else {
            host_and_port(text).map(Kind::Tcp)
        };
        kind.map(Self).ok_or_else(|| EndpointError::Unknown(text.to_owned()))
    }
}

/// The parts of `HOST:PORT`, with any host but an empty one, and any port.
pub fn split_address(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
    Some((host, port.parse().ok()?))
}

fn host_and_port(text: &str) -> Option<String> {
    let (host, port) = split_address(text)?;
    let is_name = host.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    let is_host = is_name || host.starts_with('[') && host.ends_with(']');
    (is_host && port > 0).then(|| text.to_owned())
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Kind::Tcp(address) => write!(out, "{address}"),
            Kind::Serial { port, baud } => write!(out, "serial:{port}@{baud}"),
            Kind::SerialOverTcp(address) => write!(out, "serial-tcp:{address}"),
        }
    }
}

impl Endpoint {
    /// Takes only `HOST:PORT`, so that an address from another node cannot name a local device.
    pub fn tcp(text: &str) -> Option<Self> {
        host_and_port(text).map(|address| Self(Kind::Tcp(address)))
    }

    /// Connects, or opens the port.
    pub async fn open(&self, timeout: Duration) -> io::Result<Opened> {
        match &self.0 {
            Kind::Tcp(address) | Kind::SerialOverTcp(address) => {
                let stream = tokio::time::timeout(timeout, TcpStream::connect(address)).await??;
                stream.set_nodelay(true)?;
                let ours = stream.local_addr()?;
                let theirs = stream.peer_addr()?;
                let is_local = theirs.ip().to_canonical().is_loopback();
                Ok(Opened { stream: Box::new(stream), is_local, addresses: Some((ours, theirs)) })
            }
            Kind::Serial { port, baud } => {
                let stream = Box::new(tokio_serial::new(port, *baud).open_native_async()?);
                Ok(Opened { stream, is_local: true, addresses: None })
            }
        }
    }

    /// Tells the core what kind of stream [`open`](Self::open) gives.
    pub fn describe(&self, options: &mut LinkOptions) {
        if !matches!(self.0, Kind::Tcp(_)) {
            options.noisy = true;
            options.frame_bytes = SERIAL_FRAME_BYTES;
            options.window_bytes = SERIAL_WINDOW_BYTES;
        }
    }
}

/// One or more places to reach a peer, in the order of preference. Commas separate them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints(Vec<Endpoint>);

impl Endpoints {
    /// Takes only a list of `HOST:PORT`, as [`Endpoint::tcp`] does.
    pub fn tcp(text: &str) -> Result<Self, EndpointError> {
        Self::read(text, |one| Endpoint::tcp(one).ok_or_else(|| EndpointError::NotTcp(one.into())))
    }

    fn read(
        text: &str,
        read_one: fn(&str) -> Result<Endpoint, EndpointError>,
    ) -> Result<Self, EndpointError> {
        let mut endpoints = Vec::new();
        for one in text.split(',') {
            let endpoint = read_one(one.trim())?;
            if endpoints.contains(&endpoint) {
                return Err(EndpointError::Repeated(endpoint.to_string()));
            }
            endpoints.push(endpoint);
        }
        Ok(Self(endpoints))
    }

    /// Whether any endpoint is a serial port of this machine.
    pub fn has_serial_port(&self) -> bool {
        self.iter().any(|endpoint| matches!(endpoint.0, Kind::Serial { .. }))
    }

    /// The endpoints, in their order.
    pub fn iter(&self) -> impl Iterator<Item = &Endpoint> {
        self.0.iter()
    }
}

impl From<Endpoint> for Endpoints {
    fn from(endpoint: Endpoint) -> Self {
        Self(vec![endpoint])
    }
}

impl FromStr for Endpoints {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        Self::read(text, str::parse)
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let texts: Vec<_> = self.iter().map(Endpoint::to_string).collect();
        out.write_str(&texts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::{Endpoint, Endpoints};

    #[test]
    fn a_list_keeps_its_order_and_has_no_empty_or_repeated_address() {
        let list: Endpoints = "b:1, [::1]:2,serial:COM3".parse().unwrap();
        assert_eq!(list.to_string(), "b:1,[::1]:2,serial:COM3@115200");
        for text in ["", "a:1,", ",a:1", "a:1,,b:1", "a:1,b", "a:1,b:1,a:1"] {
            assert!(text.parse::<Endpoints>().is_err(), "{text}");
        }
        assert!(Endpoints::tcp("a:1,serial:COM3").is_err());
    }

    #[test]
    fn reads_each_spelling_and_refuses_the_rest() {
        for (text, meaning) in [
            ("hub.example.com:7801", "hub.example.com:7801"),
            ("[::1]:7801", "[::1]:7801"),
            ("serial:COM3", "serial:COM3@115200"),
            ("/dev/ttyUSB0@9600", "serial:/dev/ttyUSB0@9600"),
            ("serial-tcp:127.0.0.1:4000", "serial-tcp:127.0.0.1:4000"),
        ] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), meaning);
        }
        for text in
            ["hub", "hub:", ":7801", "hub:99999", "http://hub:80", "serial:", "serial:COM3@fast"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
