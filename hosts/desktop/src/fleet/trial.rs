//! Holding the trial of a remote change of settings, and acting on how it ends.

use std::time::Instant;

use postroad_broker::fleet::{Fleet, Trial, TrialStep};
use postroad_core::{Node, NodeName};

use crate::config::LiveConfig;

/// The trial that is under way in this mount, if there is one.
pub(crate) struct Trials {
    trial: Option<Trial>,
    /// The settings' count of changes that were put on trial, when that was last followed.
    begun: u32,
}

impl Trials {
    /// Takes up any trial that a restart or a failure of the storage has interrupted.
    pub fn new(settings: &LiveConfig, now: Instant) -> Self {
        let trial = settings.undo().terms().map(|terms| Trial::resume(terms, now));
        Self { trial, begun: settings.undo().trials_begun() }
    }

    /// Begins the trial of a change that has just been made. That takes over from any earlier one.
    pub fn follow(&mut self, settings: &LiveConfig, fleet: &mut Fleet, now: Instant) {
        if self.begun != settings.undo().trials_begun() {
            self.begun = settings.undo().trials_begun();
            self.end(fleet);
            self.trial = settings.undo().terms().map(|terms| Trial::begin(terms, now));
        }
    }

    /// Whether the links must keep their old settings for now.
    pub fn holds_links(&self) -> bool {
        self.trial.as_ref().is_some_and(Trial::holds_links)
    }

    /// The peer that brought the change which is on trial.
    pub fn via(&self) -> Option<NodeName> {
        self.trial.as_ref()?.terms().via.parse().ok()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.trial.as_ref().map(Trial::deadline)
    }

    pub fn advance(
        &mut self,
        settings: &LiveConfig,
        fleet: &mut Fleet,
        node: &mut Node,
        now: Instant,
    ) {
        match self.trial.as_mut().and_then(|trial| trial.advance(fleet, node, now)) {
            None | Some(TrialStep::Apply) => return,
            Some(TrialStep::Keep) => settings.undo().keep(),
            Some(TrialStep::Undo) => settings.undo_trial(node),
        }
        self.end(fleet);
    }

    fn end(&mut self, fleet: &mut Fleet) {
        if let Some(trial) = self.trial.take() {
            trial.end(fleet);
        }
    }
}
