//! Choosing messages by what they are.
//!
//! The flags of `browse`, `receive`, `move`, `resend` and `discard`, HTTP's parameters and the
//! OpenAPI document all follow from [`FilterOption::ALL`].

use std::time::SystemTime;

use postroad_core::{Address, MessageId, NodeName, Reason};
use serde::{Deserialize, Serialize};

use crate::wire::Selector;

/// Which messages are wanted. A message must pass every condition that is set, and the default is
/// all messages. The node applies the filter, and one that cannot refuses the request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MessageFilter {
    /// The message's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<MessageId>,
    /// The whole of the message's correlation id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// The whole of the message's label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Names and values that must all be among the message's headers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(String, String)>,
    /// Text that is somewhere in the message's body, in the same letter case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    /// The node that the message was first given to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    /// The address that the message was last sent or moved to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Why the message is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none", with = "reason_keyword")]
    pub reason: Option<Reason>,
    /// The earliest time at which the message came to the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<SystemTime>,
    /// The latest time at which the message came to the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<SystemTime>,
}

impl MessageFilter {
    /// Whether the filter has no condition, and so passes every message.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes out the conditions that a node of the first release knows too.
    #[doc(hidden)]
    pub fn take_selector(&mut self) -> Selector {
        Selector { id: self.id.take(), correlation_id: self.correlation_id.take() }
    }

    /// The filter with the conditions of a selector in place of its own, where those are set.
    #[doc(hidden)]
    pub fn with_selector(self, selector: Selector) -> Self {
        Self {
            id: selector.id.or(self.id),
            correlation_id: selector.correlation_id.or(self.correlation_id),
            ..self
        }
    }
}

impl From<Selector> for MessageFilter {
    fn from(selector: Selector) -> Self {
        Self::default().with_selector(selector)
    }
}

/// Reads a time as a user wrote it, or says what is wrong with it.
pub type ReadTime = fn(&str) -> Result<SystemTime, String>;

/// The description of one condition, for the front ends that take it as text.
pub struct FilterOption {
    /// The name of the flag and of the parameter.
    pub name: &'static str,
    /// What stands for the value in `--help`.
    pub placeholder: &'static str,
    /// Which messages pass, in one line.
    pub meaning: &'static str,
    /// Whether the condition may be given more than once.
    pub is_repeatable: bool,
    /// Gives a filter the condition, or says what is wrong with the text.
    pub set: fn(&mut MessageFilter, &str, ReadTime) -> Result<(), String>,
}

impl FilterOption {
    /// Every condition.
    pub const ALL: &[Self] = &[
        Self {
            name: "id",
            placeholder: "ID",
            meaning: "Only the message with this id, or its copies if it was sent to many",
            is_repeatable: false,
            set: |filter, text, _| {
                let advice = "an id looks like 3f9c0a1be2d47c55-12; `postroad browse` shows them";
                filter.id = Some(text.parse().map_err(|_| advice)?);
                Ok(())
            },
        },
        Self {
            name: "correlation-id",
            placeholder: "TEXT",
            meaning: "Only messages with this correlation id",
            is_repeatable: false,
            set: |filter, text, _| {
                filter.correlation_id = Some(text.to_owned());
                Ok(())
            },
        },
        Self {
            name: "label",
            placeholder: "TEXT",
            meaning: "Only messages with this label",
            is_repeatable: false,
            set: |filter, text, _| {
                filter.label = Some(text.to_owned());
                Ok(())
            },
        },
        Self {
            name: "header",
            placeholder: "NAME=VALUE",
            meaning: "Only messages with this header; give it once for each",
            is_repeatable: true,
            set: |filter, text, _| {
                let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
                filter.headers.push((name.to_owned(), value.to_owned()));
                Ok(())
            },
        },
        Self {
            name: "contains",
            placeholder: "TEXT",
            meaning: "Only messages with this text in their body",
            is_repeatable: false,
            set: |filter, text, _| {
                if text.is_empty() {
                    return Err("the text is empty, and every body contains that".to_owned());
                }
                filter.contains = Some(text.to_owned());
                Ok(())
            },
        },
        Self {
            name: "sender",
            placeholder: "NODE",
            meaning: "Only messages that came from this node",
            is_repeatable: false,
            set: |filter, text, _| {
                text.parse::<NodeName>().map_err(|error| error.to_string())?;
                filter.sender = Some(text.to_owned());
                Ok(())
            },
        },
        Self {
            name: "to",
            placeholder: "ADDRESS",
            meaning: "Only messages that were sent to this queue",
            is_repeatable: false,
            set: |filter, text, _| {
                text.parse::<Address>().map_err(|error| error.to_string())?;
                filter.to = Some(text.to_owned());
                Ok(())
            },
        },
        Self {
            name: "reason",
            placeholder: "REASON",
            meaning: "Only dead letters with this reason, such as unknown-queue or rejected",
            is_repeatable: false,
            set: |filter, text, _| {
                filter.reason = Some(text.parse().map_err(|_| {
                    let keywords: Vec<_> = Reason::all().map(Reason::keyword).collect();
                    format!("a reason is one of {}", keywords.join(", "))
                })?);
                Ok(())
            },
        },
        Self {
            name: "since",
            placeholder: "TIME",
            meaning: "Only messages that came to the node at this time or later, such as \
                      2024-05-31T12:00:00Z, or -1h for an hour ago",
            is_repeatable: false,
            set: |filter, text, read_time| {
                filter.since = Some(read_time(text)?);
                Ok(())
            },
        },
        Self {
            name: "until",
            placeholder: "TIME",
            meaning: "Only messages that came to the node at this time or earlier",
            is_repeatable: false,
            set: |filter, text, read_time| {
                filter.until = Some(read_time(text)?);
                Ok(())
            },
        },
    ];
}

/// A [`Reason`] in JSON, which is its keyword.
pub(crate) mod reason_keyword {
    use postroad_core::Reason;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(reason: &Option<Reason>, out: S) -> Result<S::Ok, S::Error> {
        reason.map(|reason| reason.keyword()).serialize(out)
    }

    pub fn deserialize<'d, D: Deserializer<'d>>(input: D) -> Result<Option<Reason>, D::Error> {
        let keyword = Option::<String>::deserialize(input)?;
        keyword.map(|keyword| keyword.parse().map_err(D::Error::custom)).transpose()
    }
}
