//! Serving the clients that other nodes have carried here, as if each had a socket.

use std::sync::Arc;
use std::task::Context;

use postroad_broker::fleet::{Answered, CircuitId, CircuitState, Circuits};
use postroad_protocol::fleet::Service;

use super::Origin;
use super::connections::{Connections, Role};
use crate::fleet::Pipe;
use crate::gateway::open_native;
use crate::host::Host;

#[derive(Default)]
pub(super) struct RemoteClients(Vec<(CircuitId, Pipe)>);

impl RemoteClients {
    /// Hands each new circuit to its gateway, and carries the bytes of all.
    pub fn pump(
        &mut self,
        circuits: &mut Circuits,
        connections: &mut Connections,
        host: &Host,
        task: &mut Context,
    ) {
        while let Some(Answered { id, service, caller }) = circuits.next_answered() {
            let (pipe, stream) = Pipe::new();
            let mut origin = Origin::new(format!("{caller}, in remote command {}", id.0), false);
            origin.remote = Some(Arc::new(caller));
            match service {
                Service::Native => {
                    _ = connections.insert(
                        Box::new(stream),
                        origin,
                        Role::Client(open_native()),
                        None,
                    )
                }
                Service::Http => host.remote_http.serve(stream, origin),
                Service::Probe => unreachable!("the broker answers a probe"),
            }
            self.0.push((id, pipe));
        }
        self.0.retain_mut(|(id, pipe)| {
            let Some(terminal) = circuits.terminal(*id) else { return false };
            // Requests whose client has gone are not begun.
            let is_over =
                matches!(terminal.state(), CircuitState::Closed(_)) || pipe.pump(terminal, task);
            if is_over {
                terminal.hang_up();
            }
            !is_over
        });
    }
}
