//! The bridge between Postroad's directory and an LDAP server. It runs on the PEC.
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! The bridge works in rounds, and keeps nothing between them. A host takes a [`Snapshot`] of the
//! node, calls [`Server::synchronise`] on a thread that may block, and [applies](Round::apply) the
//! result. Each round compares everything, so either side may have been down for any time.

mod compare;
mod entry;
mod removals;
mod server;
mod snapshot;

pub use server::{BridgeError, Server};
pub use snapshot::{Applied, Round, Snapshot};

/// The schema that the server needs, as LDIF for OpenLDAP's `cn=config`.
pub const SCHEMA: &str = include_str!("../postroad.ldif");
