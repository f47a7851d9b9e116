//! A machine as it was when it stopped, from which each input starts, and looking into a running one.

#[cfg(feature = "history")]
use postroad_core::history::Forward;
use postroad_core::{
    Address, Config, Consumer, Cursor, Delivery, Error, Event, MessageId, Node, WallTime,
};
use postroad_sim::{Hardware, Limits, Machine};

/// Far more steps than any input here has a right to cause.
pub const STEPS_MAX: usize = 20_000;
const OBSERVER: Consumer = Consumer(u32::MAX);

pub struct Image {
    pub hardware: Hardware,
    limits: Limits,
    config: Config<'static>,
    #[cfg(feature = "history")]
    forward: Vec<Forward>,
    #[cfg(feature = "history")]
    has_database: bool,
}

impl Image {
    pub fn of(machine: &Machine) -> Self {
        Self {
            hardware: machine.hardware.copy(),
            limits: machine.limits.clone(),
            config: machine.config.clone(),
            #[cfg(feature = "history")]
            forward: machine.forward.clone(),
            #[cfg(feature = "history")]
            has_database: machine.database.is_some(),
        }
    }

    /// A stopped machine with a copy of the image's storage. Every such machine behaves alike.
    pub fn machine(&self) -> Machine {
        let name = self.config.name.as_ref().expect("machines have names").as_str();
        let mut machine =
            Machine::new(name, self.hardware.copy(), name.bytes().map(u64::from).sum());
        machine.limits = self.limits.clone();
        machine.config = self.config.clone();
        #[cfg(feature = "history")]
        machine.forward.clone_from(&self.forward);
        #[cfg(feature = "history")]
        {
            machine.database = self.has_database.then(Default::default);
        }
        machine.set_wall(WallTime::Trusted(1_700_000_000_000));
        machine
    }
}

/// Does housekeeping, which must come to an end, and commits.
pub fn settle(node: &mut Node) -> Result<(), Error> {
    for _ in 0..STEPS_MAX {
        if !node.work()? {
            return node.commit();
        }
    }
    panic!("housekeeping does not end");
}

pub fn has_reported_damage(machine: &Machine) -> bool {
    machine.events.iter().any(|event| matches!(event, Event::Damage(_)))
}

/// A message in a queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Held {
    pub queue: String,
    pub id: MessageId,
    pub origin: String,
    pub attribute_bytes: usize,
    pub body: Vec<u8>,
    pub is_notice: bool,
    /// Whether the message is neither express nor able to expire.
    pub is_lasting: bool,
}

pub fn read(node: &mut Node, queue: &str, delivery: &Delivery) -> Result<Held, Error> {
    let mut body = vec![0; delivery.body_bytes() as usize];
    assert_eq!(node.read_body(delivery, 0, &mut body)?, body.len());
    let mut buffer = vec![0; delivery.attribute_bytes() as usize];
    let attributes = node.attributes(delivery, &mut buffer)?;
    attributes.headers.iter().for_each(drop);
    let is_notice = attributes.notice.is_some();
    let properties = node.properties(delivery)?;
    Ok(Held {
        queue: queue.to_owned(),
        id: delivery.id(),
        origin: properties.origin.to_owned(),
        attribute_bytes: buffer.len(),
        body,
        is_notice,
        is_lasting: properties.time_to_live_ms.is_none() && !delivery.is_express(),
    })
}

/// What every queue and journal holds, by way of all that `status` and `browse` ask of a node.
pub fn contents(node: &mut Node) -> Result<Vec<Held>, Error> {
    let mut peer = None;
    let mut number = 0;
    let mut queues = Vec::new();
    let mut held = Vec::new();
    while let Some(next) = node.next_peer(peer) {
        node.retry(|node| node.peer_status(next).map(drop))?;
        peer = Some(next);
    }
    while let Some(next) = node.next_queue(number) {
        number = next;
        queues.extend(node.retry(|node| {
            let status = node.queue_status(number)?;
            Ok(match (status.node, status.options.journal) {
                (Some(node), _) => vec![format!("{node}/{}", status.name)],
                (None, true) => vec![status.name.to_string(), format!("{};journal", status.name)],
                (None, false) => vec![status.name.to_string()],
            })
        })?);
    }
    for queue in queues {
        // History has no address, nor has a queue that a peer has misspelt.
        if let Ok(address) = queue.parse() {
            held.extend(look_into(node, &queue, &address)?);
        }
    }
    Ok(held)
}

fn look_into(node: &mut Node, queue: &str, address: &Address) -> Result<Vec<Held>, Error> {
    let mut held = Vec::new();
    let mut cursor = Cursor::default();
    loop {
        // A device cannot browse, so it leases what it can, and does not see its outgoing queues.
        let next = node.retry(|node| {
            if cfg!(feature = "server") {
                node.browse(address, &mut cursor)
            } else {
                node.receive(address, OBSERVER, None)
            }
        });
        match next {
            Ok(Some(delivery)) => held.push(read(node, queue, &delivery)?),
            Ok(None) | Err(Error::UnknownQueue) => break,
            Err(Error::WrongQueue) if !cfg!(feature = "server") => break,
            Err(error) => return Err(error),
        }
        assert!(held.len() < STEPS_MAX, "{queue} has no end");
    }
    node.release_all(OBSERVER);
    Ok(held)
}
