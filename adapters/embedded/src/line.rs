//! A link over a serial line or a modem.

use embedded_io::{Error as _, ErrorKind, Read, ReadReady, Write, WriteReady};
use postroad_core::{Error, FRAME_BYTES_MIN, Limit, LinkId, LinkOptions, Node, PeerId};

/// Why [`Line::poll`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LineError {
    /// The node failed.
    #[error("{0}")]
    Node(#[from] Error),
    /// The port failed, as by an overrun. Nothing is lost: poll again, or take the line down.
    #[error("the port failed: {0:?}")]
    Port(#[cfg_attr(feature = "defmt", defmt(Debug2Format))] ErrorKind),
}

/// Carries a node's link over a byte stream that may be noisy, slow or dead, and never waits on it.
///
/// The application says when the line is [`up`](Self::up) and [`down`](Self::down). In between it
/// calls [`poll`](Self::poll) with a port that can say whether it is ready. With any other kind of
/// port, such as an async one, it moves the bytes itself: [`room`](Self::room) and
/// [`received`](Self::received) inward, [`pending`](Self::pending) and [`sent`](Self::sent)
/// outward, and [`exchange`](Self::exchange) between.
pub struct Line<'a> {
    options: LinkOptions,
    link: Option<LinkId>,
    input: &'a mut [u8],
    received: usize,
    output: &'a mut [u8],
    pending: core::ops::Range<usize>,
}

impl<'a> Line<'a> {
    /// A line that is down. Each buffer needs at least [`FRAME_BYTES_MIN`].
    ///
    /// The peer is told to keep no more than the size of `input` in flight. If the port's driver
    /// can hold that much, nothing overruns while the node erases flash.
    pub fn new(
        input: &'a mut [u8],
        output: &'a mut [u8],
        mut options: LinkOptions,
    ) -> Result<Self, Error> {
        if input.len().min(output.len()) < FRAME_BYTES_MIN {
            return Err(Error::Limit(Limit::Buffers));
        }
        options.noisy = true;
        options.frame_bytes = options.frame_bytes.min(input.len());
        options.window_bytes = options.window_bytes.min(input.len() as u32);
        Ok(Self { options, link: None, input, received: 0, output, pending: 0..0 })
    }

    /// Opens the link, now that bytes can flow. The link greets the other end until that answers.
    pub fn up(&mut self, node: &mut Node) -> Result<(), Error> {
        if self.link.is_none() {
            self.link = Some(node.open_link(self.options)?);
        }
        Ok(())
    }

    /// Closes the link, now that bytes cannot flow. What was in flight is sent again next time.
    pub fn down(&mut self, node: &mut Node) {
        if let Some(link) = self.link.take() {
            node.close_link(link);
        }
        self.received = 0;
        self.pending = 0..0;
    }

    /// The node at the other end, while there is a session with it.
    pub fn peer(&self, node: &Node) -> Option<PeerId> {
        node.link_peer(self.link?)
    }

    /// Whether anything waits to be sent: a reason to bring the line up, or to keep it so.
    pub fn has_outgoing(&self, node: &Node) -> bool {
        !self.pending.is_empty() || node.has_outgoing()
    }

    /// Moves the bytes that the port is ready for, and says whether anything happened. Received
    /// messages are committed by the application's next [`Node::commit`] or [`Node::work`].
    pub fn poll<P>(&mut self, node: &mut Node, port: &mut P) -> Result<bool, LineError>
    where
        P: Read + ReadReady + Write + WriteReady,
    {
        if self.link.is_none() {
            return Ok(false);
        }
        let failed = |error: P::Error| LineError::Port(error.kind());
        let mut moved = 0;
        if !self.room().is_empty() && port.read_ready().map_err(failed)? {
            moved = port.read(self.room()).map_err(failed)?;
            self.received(moved);
        }
        let exchanged = self.exchange(node)?;
        if !self.pending.is_empty() && port.write_ready().map_err(failed)? {
            let written = port.write(self.pending()).map_err(failed)?;
            self.sent(written);
            moved += written;
        }
        Ok(exchanged || moved > 0)
    }

    /// Where to put bytes from the port.
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.input[self.received..]
    }

    /// `count` bytes have been put at the start of [`room`](Self::room).
    pub fn received(&mut self, count: usize) {
        self.received = self.input.len().min(self.received + count);
    }

    /// The bytes to give to the port.
    pub fn pending(&self) -> &[u8] {
        &self.output[self.pending.clone()]
    }

    /// The port has taken the first `count` bytes of [`pending`](Self::pending).
    pub fn sent(&mut self, count: usize) {
        self.pending.start = self.pending.end.min(self.pending.start + count);
    }

    /// Passes bytes between the buffers and the node, and says whether there were any.
    pub fn exchange(&mut self, node: &mut Node) -> Result<bool, Error> {
        let Some(link) = self.link else { return Ok(false) };
        let mut transmitted = 0;
        if self.pending.is_empty() {
            transmitted = node.link_transmit(link, self.output)?;
            self.pending = 0..transmitted;
        }
        let used = node.link_receive(link, &mut self.input[..self.received])?;
        // A loop, because the library's `memmove` is 1.5 KiB of a small part's flash.
        (used..self.received).for_each(|at| self.input.swap(at - used, at));
        self.received -= used;
        Ok(used + transmitted > 0)
    }
}
