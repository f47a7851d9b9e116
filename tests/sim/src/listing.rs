//! What the directories of some machines hold, and what they should.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::directory::{Kind, Property, Role};
use postroad_core::{Error, Guid, Node, QueueOptions};

use crate::{Machine, address};

/// Objects by kind and name, each with its id and its properties.
pub type Listing = BTreeMap<(Kind, String), (Guid, BTreeMap<Property, String>)>;

pub(crate) fn listing(node: &Node) -> Listing {
    let current = node.objects().filter_map(|object| {
        node.object(object.id()).filter(|best| best.partition() == object.partition())
    });
    let entries = current.filter_map(|object| {
        let name = format!("{}/{}", object.get(Property::NODE), object.get(Property::NAME));
        let properties =
            object.properties().map(|(which, text)| (which, text.to_owned())).collect();
        Some(((object.kind()?, name.trim_start_matches('/').to_owned()), (object.id(), properties)))
    });
    entries.collect()
}

/// The public queues that a node has, with their ids and labels.
fn public_queues(node: &mut Node) -> Vec<(String, Guid, String)> {
    let mut found = Vec::new();
    let mut number = 0;
    let own = node.name().clone();
    while let Some(next) = node.next_queue(number) {
        number = next;
        let describe = |node: &mut Node| {
            let status = node.queue_status(number)?;
            Ok(status.guid.map(|guid| {
                (format!("{own}/{}", status.name), guid, status.options.label.to_owned())
            }))
        };
        found.extend(node.retry(describe).expect("the queue can be read"));
    }
    found
}

impl Machine {
    /// Creates a public queue, or changes its label.
    pub(crate) fn publish(&mut self, queue: &str, label: &str) -> Result<(), Error> {
        let mut options = QueueOptions::default();
        let queue = address(queue);
        options.public = true;
        options.label = label;
        self.commit(|node| match node.create_queue(queue.queue(), options) {
            Err(Error::QueueExists) => node.configure_queue(&queue, options),
            result => result,
        })
    }

    /// What it is now.
    pub(crate) fn role(&mut self) -> Role {
        self.with(|node| node.directory_status().map_or(Role::Off, |status| status.role))
    }
}

/// The first thing that is wrong, unless all controllers that are running have the same
/// objects, and those are true of all nodes that are running.
pub(crate) fn disagreement(machines: &mut [Machine]) -> Option<String> {
    let running: Vec<_> = (0..machines.len())
        .filter(|at| machines[*at].is_running() && machines[*at].role() != Role::Off)
        .collect();
    let controllers: Vec<_> =
        running.iter().copied().filter(|at| machines[*at].role() != Role::Member).collect();
    let first = *controllers.first()?;
    let mut positions = |at: usize| {
        machines[at].with(|node| {
            node.partitions()
                .map(|partition| {
                    (partition.id, partition.term, partition.number, partition.is_whole)
                })
                .collect::<Vec<_>>()
        })
    };
    let expected = positions(first);
    if let Some((at, other)) =
        controllers.iter().map(|at| (at, positions(*at))).find(|found| found.1 != expected)
    {
        return Some(format!("machine {first} is at {expected:?}, and {at} at {other:?}"));
    }
    let expected = machines[first].with(|node| listing(node));
    for at in running {
        let name = machines[at].with(|node| node.name().to_string());
        let role = machines[at].role();
        let text = |key: &(Kind, String), which| {
            Some(expected.get(key)?.1.get(&which).cloned().unwrap_or_default())
        };
        let listed_role = text(&(Kind::Node, name.clone()), Property::ROLE);
        if listed_role.as_deref() != Some(if role == Role::Member { "" } else { role.as_str() }) {
            return Some(format!("{name} is a {role:?}, and is listed as {listed_role:?}"));
        }
        let its =
            expected.range((Kind::Queue, format!("{name}/"))..(Kind::Queue, format!("{name}0")));
        let listed: BTreeSet<_> = its
            .map(|(key, (id, _))| {
                (key.1.clone(), *id, text(key, Property::LABEL).unwrap_or_default())
            })
            .collect();
        let real = machines[at].with(public_queues).into_iter().collect();
        if let Some(queue) = listed.symmetric_difference(&real).next() {
            return Some(format!("{queue:?} is only listed, or only real"));
        }
    }
    controllers.into_iter().find_map(|at| {
        let other = machines[at].with(|node| listing(node));
        let key =
            other.keys().chain(expected.keys()).find(|key| other.get(key) != expected.get(key))?;
        Some(format!(
            "{key:?} is {:?} on machine {first}, and {:?} on {at}",
            expected.get(key),
            other.get(key)
        ))
    })
}
