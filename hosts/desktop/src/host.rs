//! The parts of a running node that outlast each mount of its store.

use std::net::SocketAddr;
use std::rc::Rc;

use postroad_std::Folder;
use tokio::net::TcpListener;

use crate::Config;
use crate::bridge::Bridges;
use crate::config::LiveConfig;
use crate::gateway::{Gateway, RemoteHttp};
use crate::in_process;
use crate::secrets::OwnerToken;

pub(crate) struct Host {
    pub settings: LiveConfig,
    /// Where clients and peers connect.
    pub address: SocketAddr,
    pub gateways: Vec<Box<dyn Gateway>>,
    pub remote_http: RemoteHttp,
    pub bridges: Bridges,
    pub in_process: in_process::Listener,
    pub owner_token: OwnerToken,
    /// Reports of the keys that were lost, and had to be made afresh.
    pub lost_keys: Vec<String>,
    /// The marker of the folder's last restore, if it has had one.
    pub restore_id: Option<u64>,
    /// The folder is last, so that its lock is held until all else has stopped.
    pub folder: Folder,
}

impl Host {
    /// The settings that are in force now.
    pub fn config(&self) -> Rc<Config> {
        self.settings.current()
    }

    /// The listener at [`address`](Self::address).
    pub fn main_listener(&self) -> &TcpListener {
        let mut ports = self.gateways.iter().filter_map(|gateway| gateway.port());
        let main = ports.find(|port| port.service.admits_links);
        &main.expect("the native gateway always runs").listener
    }
}
