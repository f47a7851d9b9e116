//! The rules for topics that the configuration declares.

use postroad_broker::topics::{Rule, RuleAction, TopicSettings};
use postroad_formats::Zone;
use postroad_formats::payload::{JsonTimes, PayloadFormat};
use postroad_protocol::topics::{check_filter, check_topic};
use postroad_std::disk_space;

use super::parse::{self, choice};
use super::{Config, ConfigError, unknown_key};

/// Each publication is tried against every rule.
const RULES_MAX: usize = 1024;
/// The key of a rule's filter, after which the rule is named.
pub(super) const FILTER: &str = "filter";
pub(super) const KEYS: [&str; 8] =
    [FILTER, "node", "prefix", "queue", "history", "time_field", "time_zone", "primary_host"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Number,
    Json,
    LineProtocol,
    Sparkplug,
}

/// A rule whose keys are being read.
#[derive(Default)]
pub(super) struct DraftRule {
    filter: Option<String>,
    node: Option<String>,
    prefix: Option<String>,
    queue: Option<String>,
    history: Option<Format>,
    times: JsonTimes,
    primary_host: Option<String>,
}

impl DraftRule {
    /// Sets one of [`KEYS`], whose value is checked by itself.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let Some(key) = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) else {
            return Err(unknown_key(key, KEYS));
        };
        self.set_known(key, value).map_err(|cause| ConfigError::for_key(key, &cause))
    }

    fn set_known(&mut self, key: &str, value: &str) -> Result<(), String> {
        let text = Some(value.to_owned());
        let checked = |action| Rule::new("#", action).map(|_| text.clone());
        match key {
            FILTER => {
                self.filter =
                    check_filter(value).map(|()| text).map_err(|refusal| refusal.message)?
            }
            "node" => self.node = checked(RuleAction::Forward { node: value, prefix: "" })?,
            "prefix" => {
                self.prefix =
                    check_topic(value).map(|()| text).map_err(|refusal| refusal.message)?
            }
            "queue" => self.queue = checked(RuleAction::Send { address: value, broker: "" })?,
            "history" => {
                let formats = [
                    ("number", Format::Number),
                    ("json", Format::Json),
                    ("line-protocol", Format::LineProtocol),
                    ("sparkplug", Format::Sparkplug),
                ];
                self.history = Some(choice(value, &formats)?);
            }
            "time_field" => self.times.field = text,
            "time_zone" => self.times.zone = Some(parse::from_str::<Zone>(value)?),
            "primary_host" if check_topic(value).is_ok() && !value.contains('/') => {
                self.primary_host = text
            }
            "primary_host" => {
                return Err("it is the id of a host application, with none of / + #".to_owned());
            }
            _ => unreachable!("{key} is listed in KEYS, and is not set"),
        }
        Ok(())
    }

    /// The broker's rules: one for each of the node, the queue and the history that this has.
    fn finish(self) -> Result<Vec<Rule>, String> {
        let Self { filter, node, prefix, queue, history, times, primary_host } = self;
        let filter = filter.ok_or("[[topics]] needs a filter")?;
        if prefix.is_some() && node.is_none() {
            return Err("prefix goes with node".to_owned());
        }
        if (times.field.is_some() || times.zone.is_some()) && history != Some(Format::Json) {
            return Err("time_field and time_zone go with history = \"json\"".to_owned());
        }
        if primary_host.is_some() && history != Some(Format::Sparkplug) {
            return Err("primary_host goes with history = \"sparkplug\"".to_owned());
        }
        let prefix = prefix.as_deref().unwrap_or_default();
        let format = history.map(|format| match format {
            Format::Number => PayloadFormat::Number,
            Format::Json => PayloadFormat::Json(times),
            Format::LineProtocol => PayloadFormat::LineProtocol,
            Format::Sparkplug => PayloadFormat::Sparkplug { primary_host },
        });
        let actions = [
            node.as_deref().map(|node| RuleAction::Forward { node, prefix }),
            queue.as_deref().map(|address| RuleAction::Send { address, broker: "" }),
            format.map(RuleAction::Record),
        ];
        if actions.iter().all(Option::is_none) {
            return Err(format!("the rule for {filter} needs a node, a queue or a history"));
        }
        actions.into_iter().flatten().map(|action| Rule::new(&filter, action)).collect()
    }
}

impl Config {
    /// Adds a rule whose keys have all been set.
    pub(super) fn add_rule(&mut self, draft: DraftRule) -> Result<(), ConfigError> {
        self.topics.rules.extend(draft.finish().map_err(ConfigError)?);
        if self.topics.rules.len() > RULES_MAX {
            return Err(ConfigError(format!(
                "at most {RULES_MAX} rules for topics; use wildcards"
            )));
        }
        Ok(())
    }

    /// Adds a rule, whose name is its filter unless the `fields` give that.
    pub(super) fn add_named_rule(
        &mut self,
        name: &str,
        fields: &[(&str, &str)],
    ) -> Result<(), ConfigError> {
        let mut draft = DraftRule::default();
        fields.iter().try_for_each(|(key, value)| draft.set(key, value))?;
        if draft.filter.is_none() {
            draft.set(FILTER, name)?;
        }
        self.add_rule(draft)
    }

    /// The rules, with those of the bridges, and the quotas as the node's disk allows them.
    pub(crate) fn topic_settings(&self) -> TopicSettings {
        let mut settings = self.topics.clone();
        settings.rules.extend(self.bridges.iter().filter_map(|bridge| bridge.rule()));
        if let Some((_, disk_bytes)) = disk_space(&self.dir) {
            settings.session_bytes_max = settings.session_bytes_max.min(disk_bytes / 4);
            settings.retained_bytes_max = settings.retained_bytes_max.min(disk_bytes / 8);
        }
        settings
    }
}
