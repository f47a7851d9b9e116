//! How far away the other end of a TCP socket is.

use std::time::Duration;

use tokio::net::TcpStream;

/// The kernel's estimate of the time there and back, from `TCP_INFO` in `tcp(7)`.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn round_trip(stream: &TcpStream) -> Option<Duration> {
    use std::os::fd::AsRawFd;

    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct is all integers, and the kernel writes no more than `length` bytes of it.
    let (status, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let into = (&raw mut info).cast();
        let fd = stream.as_raw_fd();
        (libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut length), info)
    };
    (status == 0 && info.tcpi_rtt > 0).then(|| Duration::from_micros(info.tcpi_rtt.into()))
}

/// Always `None`, since only Linux's estimate is read.
#[cfg(not(target_os = "linux"))]
pub fn round_trip(_: &TcpStream) -> Option<Duration> {
    None
}
