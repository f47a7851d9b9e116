//! The desktop's part in a fleet. The broker's [`Fleet`] makes the decisions, and this joins its
//! circuits to clients and gateways, and keeps what must outlast a restart.

mod calls;
mod pipe;
mod site_file;
mod trial;

pub(crate) use calls::{Calls, Reached, Tunnel};
pub(crate) use pipe::Pipe;
pub(crate) use site_file::SiteFile;
pub(crate) use trial::Trials;

#[cfg(doc)]
use postroad_broker::fleet::Fleet;
