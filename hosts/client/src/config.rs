//! Reading a node's settings, and changing them while it runs.

use postroad_protocol::Command;

use crate::{Client, ConfigChanges, ConfigInfo, Error, SettingChange};

impl Client {
    /// Each of the node's settings, with where its value comes from. No secret is shown.
    pub async fn config(&mut self) -> Result<ConfigInfo, Error> {
        self.command(Command::ShowConfig, true).await
    }

    /// Makes all of these changes or none. They last across restarts, and win over the node's file
    /// and flags. This needs the owner.
    pub async fn set_config(&mut self, changes: &[SettingChange]) -> Result<ConfigChanges, Error> {
        self.command(Command::SetConfig { changes: changes.to_vec() }, true).await
    }

    /// Has the node read its configuration file and its certificate again. If either is wrong,
    /// nothing changes. This needs the owner.
    pub async fn reload_config(&mut self) -> Result<ConfigChanges, Error> {
        self.command(Command::ReloadConfig, true).await
    }
}
