//! MQTT 3.1.1 and 5. It has no sockets and no clock, so the simulator and the fuzzer run it as a node
//! does.
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! [`packet`] turns bytes into packets and back. A [`Server`] is the node's end of one client's
//! connection: it makes the broker's requests of the client's packets, and decides nothing about topics.

pub mod packet;
mod server;

pub use server::{CONNECT_BYTES_MAX, Host, Server, Step};
