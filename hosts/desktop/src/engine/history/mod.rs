//! History on the desktop: the database and its thread, queues saved as files, and the commands.

mod answers;
mod copy;
mod follower;
mod notices;
mod open_gaps;
mod readers;
mod rejected;
mod room;
mod saved;
mod upkeep;
mod worker;

pub(super) use copy::DatabaseCopy;
pub(super) use follower::Follower;
pub(crate) use readers::prepare_readers;
pub(crate) use room::drop_ballast_if_full;
pub(super) use saved::{load_queues, save_queues};

use std::collections::BTreeSet;

use postroad_client::ErrorKind;
use postroad_client::wire::{self, Response};
use postroad_core::history::Extent;
use postroad_core::{Error, Node, NodeName};
use postroad_formats::format_time;
use tokio::time::Instant;

use super::Engine;
use super::connection::Role;
use super::fault::{Fault, parse_name};

fn no_database() -> Fault {
    Fault::invalid("this node keeps no history of its own: its HISTORY_DATABASE is off")
}

/// A range of times, for the log.
fn span(range: &postroad_sql::Range) -> String {
    format!("{} to {}", format_time(*range.start()), format_time(*range.end()))
}

/// How many samples have been dropped that a destination has not been told of.
fn dropped(node: &mut Node, destination: &NodeName) -> Result<u64, Error> {
    let status = node.retry(|node| node.history_status(destination))?;
    Ok(status.gaps().map(|(_, gap)| gap.samples).sum())
}

impl Engine<'_, '_> {
    /// Stages what the database's thread has reported, and passes its answers on.
    pub(super) fn hear_database(
        &mut self,
        now: Instant,
        answered: &mut BTreeSet<usize>,
    ) -> Result<(), Error> {
        for (ticket, answer) in self.follower.hear(&mut self.node, now)? {
            if let Some(connection) = &mut self.connections[ticket.token]
                && let Role::Client(session) = &mut connection.role
                && session.ticket.take_if(|number| *number == ticket.number).is_some()
            {
                match answer {
                    Ok(tail) => wire::put(&mut connection.output, &Response::Done, &tail),
                    Err(fault) => fault.tell(&mut connection.output)?,
                }
                answered.insert(ticket.token);
                self.active.extend((!connection.input.is_empty()).then_some(ticket.token));
            }
        }
        Ok(())
    }

    pub(super) fn flush_history(&mut self) -> Result<u64, Fault> {
        let statuses = follower::statuses(&mut self.node)?;
        self.node.retry(Node::flush_history)?;
        Ok(statuses.iter().map(|status| status.pending).max().unwrap_or(0))
    }

    pub(super) fn purge_history(&mut self, destination: &str) -> Result<u64, Fault> {
        let (name, mut purged) = (parse_name(destination)?, 0);
        let stopped = self.node.stopped_history_destinations().find(|it| it.to == name);
        if let Some(it) = stopped.filter(|_| self.node.history_destinations().all(|to| *to != name))
        {
            self.node.retry(|node| node.purge_history(&name))?;
            tracing::info!("{name} is forgotten as a destination of history");
            return Ok(it.unsent.samples + it.pending);
        }
        // Housekeeping between the steps of a large purge may report the gap so far.
        let result = self.node.retry(|node| {
            let before = dropped(node, &name)?;
            let result = node.purge_history(&name);
            purged += dropped(node, &name)?.saturating_sub(before);
            result
        });
        result.map(|()| purged).map_err(|error| match error {
            Error::UnknownNode => Fault::Refused(
                ErrorKind::NotFound,
                format!("this node does not forward history to {name}; see `postroad status`"),
            ),
            error => error.into(),
        })
    }

    pub(super) fn resend_history(&mut self, to: &str, from: i64, until: i64) -> Result<(), Fault> {
        self.config.database().ok_or_else(no_database)?;
        let (name, range) = self.other_node_and_range(to, from, until)?;
        Ok(self.node.retry(|node| node.resend_history(&name, range))?)
    }

    pub(super) fn request_history(
        &mut self,
        source: &str,
        from: i64,
        to: i64,
    ) -> Result<(), Fault> {
        let (name, range) = self.other_node_and_range(source, from, to)?;
        Ok(self.node.retry(|node| node.request_history(&name, range))?)
    }

    fn other_node_and_range(
        &self,
        name: &str,
        from: i64,
        to: i64,
    ) -> Result<(NodeName, Extent), Fault> {
        match parse_name(name)? {
            name if name == *self.node.name() => {
                Err(Fault::invalid(format!("{name} is this node; name the other one")))
            }
            _ if from > to => Err(Fault::invalid("the range ends before it begins")),
            name => Ok((name, Extent::between(from, to))),
        }
    }
}
