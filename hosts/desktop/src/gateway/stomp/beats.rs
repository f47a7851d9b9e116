//! Heart-beats.

use std::time::{Duration, Instant};

use postroad_broker::RequestError;

/// The shortest period that the node offers in either direction. The client's is taken if longer.
const PERIOD_MS_MIN: u32 = 100;

/// The longest that one direction may be silent, and when that time is up.
struct Timer {
    silence: Duration,
    due: Instant,
}

impl Timer {
    /// A period of zero means that the direction has no heart-beats.
    fn start(silence_ms: u64, now: Instant) -> Option<Self> {
        let silence = Duration::from_millis(silence_ms);
        if silence.is_zero() { None } else { Some(Self { silence, due: now + silence }) }
    }

    fn restart(&mut self, now: Instant) {
        self.due = now + self.silence;
    }
}

#[derive(Default)]
pub(super) struct HeartBeats {
    outgoing: Option<Timer>,
    incoming: Option<Timer>,
    /// How much had been read from the client when it was last heard.
    read_bytes: u64,
}

impl HeartBeats {
    /// Takes the client's header, and gives the node's.
    pub fn agree(&mut self, header: Option<&str>, now: Instant) -> Result<String, RequestError> {
        let invalid = || RequestError::invalid("heart-beat is two numbers of milliseconds");
        let period_ms = |text: &str| match text.trim().parse::<u32>() {
            Ok(0) => Ok(0),
            Ok(ms) => Ok(u64::from(ms.max(PERIOD_MS_MIN))),
            Err(_) => Err(invalid()),
        };
        let (sends, wants) = header.unwrap_or("0,0").split_once(',').ok_or_else(invalid)?;
        let incoming_ms = period_ms(sends)?;
        let outgoing_ms = period_ms(wants)?;
        // The specification asks for a margin, and the node's go early for clients that leave none.
        self.outgoing = Timer::start(outgoing_ms * 3 / 4, now);
        self.incoming = Timer::start(incoming_ms * 2, now);
        Ok(format!("{outgoing_ms},{incoming_ms}"))
    }

    /// Any bytes from the client count as a heart-beat.
    pub fn note_read_bytes(&mut self, read_bytes: u64) {
        if self.incoming.is_some() && read_bytes > self.read_bytes {
            self.hear(Instant::now());
        }
        self.read_bytes = read_bytes;
    }

    pub fn hear(&mut self, now: Instant) {
        if let Some(timer) = &mut self.incoming {
            timer.restart(now);
        }
    }

    /// Whether the node should send a heart-beat now.
    pub fn take_due(&mut self, now: Instant) -> bool {
        match &mut self.outgoing {
            Some(timer) if timer.due <= now => {
                timer.restart(now);
                true
            }
            _ => false,
        }
    }

    pub fn has_client_stopped(&self, now: Instant) -> bool {
        self.incoming.as_ref().is_some_and(|timer| timer.due <= now)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.outgoing.iter().chain(&self.incoming).map(|timer| timer.due).min()
    }
}
