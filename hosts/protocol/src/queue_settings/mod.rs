//! The settings of a queue.
//!
//! Each entry of the list below exposes the field of the same name in the core's [`QueueOptions`].
//! The fields of [`QueueSettings`] and [`QueueInfo`], the flags of `postroad queue`, HTTP's JSON, the
//! OpenAPI document and `docs/settings.md` all follow from that entry. The core stores and enforces
//! the setting, and `docs/contributing.md` has all the steps to add one.

use postroad_core::{Account, Guid, Overflow, QueueName, QueueOptions, QueueStatus, Quota};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Syntax;
use crate::keyword::keywords;
use crate::schema::{LedgerSchema, QuotaSchema};

mod declare;

use declare::{Change, Lend, queue_settings, setting};

// An entry gives the field's type in `QueueInfo` and then in `QueueSettings`, its `Syntax`, its key
// in HTTP's JSON, and its flag.
queue_settings! {
    /// A description for people: at most 124 bytes on one line
    label: String, Option<String>, Text, key "label", flag "label";

    /// What the queue is for, in words that programs agree on and can search by: at most 40 bytes
    queue_type: String, Option<String>, Text, key "type", flag "type";

    /// List the queue in the directory
    public: bool, Option<bool>, Switch, key "public", flag "public";

    /// Keep a copy of what is received from the queue in `NAME;journal`
    journal: bool, Option<bool>, Switch, key "journal", flag "journal";

    /// Make a dead letter of a message that is delivered this often and not acknowledged
    deliveries_max: Option<u32>, Option<u32>, CountLimit, key "deliveries_max", flag "max-deliveries";

    /// How long a message waits after a delivery that was not acknowledged, while others pass it
    retry_delay_ms: u64, Option<u64>, Duration, key "retry_delay_ms", flag "retry-delay";

    /// Expire messages that have a time to live when the node restarts without a trusted clock
    expire_at_restart: bool, Option<bool>, Switch, key "expire_at_restart", flag "expire-at-restart";
}

/// Changes to a [`Quota`]. What is left as `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QuotaSettings {
    /// The most bytes of bodies and attributes. `u64::MAX` is no limit.
    pub bytes: Option<u64>,
    /// The most messages. `u64::MAX` is no limit.
    pub messages: Option<u64>,
    /// What happens beyond either limit.
    pub overflow: Option<Overflow>,
}

impl QuotaSettings {
    /// The quota with these changes.
    #[doc(hidden)]
    pub fn applied_to(&self, mut quota: Quota) -> Quota {
        quota.bytes.change(&self.bytes);
        quota.messages.change(&self.messages);
        quota.overflow.change(&self.overflow);
        quota
    }
}

/// The description of one setting, for the front ends that offer it.
pub struct QueueSetting {
    /// The setting's key in HTTP's JSON. The parts of a quota are keys of the object `quota`.
    pub key: &'static str,
    /// The flag of `postroad queue create` and `postroad queue set`, without its hyphens.
    pub flag: &'static str,
    /// How the value is written.
    pub syntax: Syntax,
    meaning: &'static str,
    set: fn(&mut QueueSettings, Value) -> Result<(), serde_json::Error>,
    get: fn(&QueueInfo) -> Value,
}

impl QueueSetting {
    /// The parts of a quota, which peers have too.
    pub const QUOTA: &[Self] = &[
        setting!(quota.bytes: Option<u64>, SizeLimit, "bytes", "quota",
            "The most that the messages' bodies and attributes may come to"),
        setting!(quota.messages: Option<u64>, CountLimit, "messages", "quota-messages",
            "The most messages"),
        setting!(quota.overflow: Overflow, Overflow, "overflow", "overflow",
            "What happens beyond a quota: `refuse`, `drop-oldest` or `drop-newest`"),
    ];

    /// What the setting does, in one line.
    pub fn meaning(&self) -> &'static str {
        self.meaning.trim()
    }

    /// Gives the setting a value as JSON has it.
    pub fn set(&self, settings: &mut QueueSettings, value: Value) -> Result<(), String> {
        (self.set)(settings, value).map_err(|error| format!("{}: {error}", self.key))
    }

    /// A queue's value for the setting, as the command line would give it.
    pub fn show(&self, queue: &QueueInfo) -> String {
        self.syntax.show(&(self.get)(queue))
    }

    /// The JSON schema of each of these settings, by key.
    pub(crate) fn schemas(settings: &[Self]) -> Map<String, Value> {
        let mut schemas = Map::new();
        for setting in settings {
            let mut schema = setting.syntax.schema();
            schema["description"] = setting.meaning().into();
            schemas.insert(setting.key.to_owned(), schema);
        }
        schemas
    }
}

#[doc(hidden)]
impl QueueSettings {
    /// Reads changes as HTTP has them: named as in a [`QueueInfo`], with null for no limit.
    pub fn from_json(mut changes: Map<String, Value>) -> Result<Self, String> {
        let mut settings = Self::default();
        match changes.remove("quota") {
            Some(Value::Object(quota)) => settings.set_each(QueueSetting::QUOTA, quota)?,
            Some(_) => return Err("quota must be an object".to_owned()),
            None => {}
        }
        settings.set_each(QueueSetting::ALL, changes)?;
        Ok(settings)
    }

    /// The JSON schema of what [`from_json`](Self::from_json) reads.
    pub fn json_schema() -> Value {
        let object = |properties| json!({ "type": "object", "properties": properties, "additionalProperties": false });
        let mut schema = object(QueueSetting::schemas(QueueSetting::ALL));
        schema["properties"]["quota"] = object(QueueSetting::schemas(QueueSetting::QUOTA));
        schema["description"] = "What is left out stays as it is, and null is no limit".into();
        schema
    }

    fn set_each(
        &mut self,
        known: &[QueueSetting],
        given: Map<String, Value>,
    ) -> Result<(), String> {
        for (key, value) in given {
            let Some(setting) = known.iter().find(|setting| setting.key == key) else {
                let keys: Vec<_> = known.iter().map(|setting| setting.key).collect();
                let keys = keys.join(", ");
                return Err(format!("unknown field `{key:.60}`, expected one of {keys}"));
            };
            setting.set(self, value)?;
        }
        Ok(())
    }
}

keywords! {
    /// What a queue is used for.
    QueueKind {
        /// A queue of this node that programs send to and receive from.
        Local = "local",
        /// The messages that wait here for a queue of another node.
        Outgoing = "outgoing",
        /// Copies of what has left another queue.
        Journal = "journal",
        /// A queue of the node's own, such as that of dead letters.
        System = "system",
    }
}

impl QueueInfo {
    /// Describes a queue of the node that has this GUID. The caller adds `key_reach_ms` and `end`.
    #[doc(hidden)]
    pub fn from_status(status: &QueueStatus, node_guid: Guid) -> Self {
        use postroad_core::QueueKind as Core;

        let name = status.name;
        let (name, kind) = match (status.kind, status.node) {
            (_, Some(node)) => (format!("{node}/{name}"), QueueKind::Outgoing),
            (Core::Journal, _) if *name == QueueName::dead_letters() => {
                ("system$;journal".to_owned(), QueueKind::Journal)
            }
            (Core::Journal, _) => (format!("{name};journal"), QueueKind::Journal),
            (Core::DeadLetters | Core::History, _) => (name.to_string(), QueueKind::System),
            _ => (name.to_string(), QueueKind::Local),
        };
        let format_name = match (status.guid, status.kind) {
            (Some(guid), _) => Some(format!("PUBLIC={guid}")),
            (None, Core::Local | Core::DeadLetters) => {
                Some(format!("PRIVATE={node_guid}\\{:08x}", status.number))
            }
            (None, _) => None,
        };
        Self {
            name,
            kind,
            format_name,
            guid: status.guid.map(|guid| guid.to_string()),
            messages: status.messages,
            bytes: status.body_bytes,
            leased: status.leased,
            retrying: status.retrying,
            oldest_ms: status.oldest_ms,
            ledger: status.account,
            ..Self::from_options(&status.options)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(queue: &QueueInfo, json: Value) -> Result<QueueInfo, String> {
        let Value::Object(changes) = json else { panic!("changes are an object") };
        let mut queue = queue.clone();
        queue.apply(&QueueSettings::from_json(changes)?);
        Ok(QueueInfo::from_options(&queue.options()))
    }

    #[test]
    fn every_setting_goes_from_text_through_the_core_and_back() {
        for setting in QueueSetting::ALL.iter().chain(QueueSetting::QUOTA) {
            let text = match setting.syntax {
                Syntax::Switch => "true",
                Syntax::Duration => "7s",
                Syntax::Overflow => "drop-oldest",
                _ => "7",
            };
            let mut settings = QueueSettings::default();
            setting.set(&mut settings, setting.syntax.parse(text).unwrap()).unwrap();
            let sent = serde_json::to_string(&settings).unwrap();
            let mut queue = QueueInfo::default();
            queue.apply(&serde_json::from_str(&sent).unwrap());
            assert_eq!(setting.show(&QueueInfo::from_options(&queue.options())), text);
        }
    }

    #[test]
    fn null_lifts_a_limit_and_what_is_left_out_stays() {
        let limits =
            json!({ "type": "a", "deliveries_max": 3, "quota": { "bytes": 9, "messages": 2 } });
        let limited = changed(&QueueInfo::default(), limits).unwrap();
        let lifted = json!({ "type": null, "deliveries_max": null, "quota": { "bytes": null } });
        let queue = changed(&limited, lifted).unwrap();
        assert_eq!((queue.deliveries_max, queue.quota.bytes), (None, None));
        assert_eq!((queue.queue_type.as_str(), queue.quota.messages), ("a", Some(2)));
        assert!(changed(&queue, json!({ "lable": "a" })).unwrap_err().contains("`lable`"));
        assert!(changed(&queue, json!({ "journal": 1 })).unwrap_err().starts_with("journal: "));
    }
}
