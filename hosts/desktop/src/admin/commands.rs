//! Handing each command to the part that it concerns.

use postroad_broker::{SessionId, Stage, queues};
use postroad_protocol::Command;

use super::{Admin, Reply, peers, status, to_json};
use crate::historian::forwarding;
use crate::reactor::Dialler;

/// Runs a command that has been authorised. The reply is JSON.
pub(super) fn run(
    admin: &mut Admin,
    stage: &mut Stage,
    dialler: &mut Dialler,
    session: SessionId,
    command: Command,
) -> Reply {
    let node = stage.node();
    let config = &admin.host.config;
    let pairing = &mut admin.pairing;
    match command {
        Command::Create { queue, settings } => queues::create(node, &queue, &settings).map(to_json),
        Command::Configure { queue, settings } => {
            queues::configure(node, &queue, &settings).map(to_json)
        }
        Command::Show { queue } => queues::show(node, &queue).map(to_json),
        Command::Purge { queue } => queues::purge(node, &queue).map(to_json),
        Command::Delete { queue } => queues::delete(node, &queue).map(to_json),
        Command::KnowsWay { address } => queues::knows_way_to(node, &address).map(to_json),
        Command::Move(request) => queues::move_messages(node, &request).map(to_json),

        Command::Status => {
            let mut status = status::describe(admin, node, dialler)?;
            stage.redact(session, &mut status)?;
            Ok(to_json(status))
        }
        Command::LastSent { producer, since: None } => Ok(to_json(node.last_sent(producer))),
        Command::LastSent { producer, since: Some(mark) } => {
            Ok(to_json(node.last_sent_since(producer, mark)))
        }

        Command::PausePeer { peer, paused } => peers::pause(node, &peer, paused).map(to_json),
        Command::ConfigurePeer { peer, quota } => peers::set_quota(node, &peer, quota).map(to_json),
        Command::CapPeer { peer, bandwidth } => {
            peers::set_bandwidth(node, &peer, bandwidth).map(to_json)
        }
        Command::ExpectPeer { peer, silence_ms } => {
            peers::set_silence(node, &peer, silence_ms).map(to_json)
        }
        Command::PurgePeer { peer } => admin.peer_removals.purge(node, session, &peer).map(to_json),
        Command::RemovePeer { peer } => {
            admin.peer_removals.remove(node, dialler, session, &peer).map(to_json)
        }

        Command::Keys => Ok(to_json(pairing.keys(node))),
        Command::ReplaceKey => pairing.replace_key(node).map(to_json),
        Command::Invite { peer, address, allow } => {
            super::pairing::invite(node, &peer, address, allow.as_deref()).map(to_json)
        }
        Command::Join { invitation } => pairing.join(node, dialler, &invitation).map(to_json),
        Command::TrustPeer { peer, key } => super::pairing::trust(node, &peer, &key).map(to_json),
        Command::RevokePeer { peer } => super::pairing::revoke(node, &peer).map(to_json),
        Command::AllowPeer { peer, allow } => {
            super::pairing::allow(node, &peer, &allow).map(to_json)
        }

        Command::MainBucket { candidate } => {
            forwarding::main_bucket(node, config, candidate.as_deref()).map(to_json)
        }
        Command::FlushHistory => forwarding::flush(node).map(to_json),
        Command::PurgeHistory { destination } => forwarding::purge(node, &destination).map(to_json),
        Command::ResendHistory { destination, from, to } => {
            forwarding::resend(node, config, &destination, from..=to).map(to_json)
        }
        Command::RequestHistory { source, from, to } => {
            forwarding::request(node, &source, from..=to).map(to_json)
        }
    }
}
