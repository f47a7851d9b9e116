//! The kinds of value that a setting or an option can have.

use postroad_core::units::{parse_duration, parse_size};
use postroad_core::{Address, Overflow, Priority};
use serde_json::{Value, json};

use crate::milliseconds;

/// How a value is written on the command line, and what it is in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Any text.
    Text,
    /// A queue's address.
    Address,
    /// `true` or `false`.
    Switch,
    /// A number and a unit, such as `30s`. In JSON it is milliseconds.
    Duration,
    /// A size such as `64MiB`, or `none`. In JSON it is bytes, or null.
    SizeLimit,
    /// A number above zero, or `none`. In JSON it is a number, or null.
    CountLimit,
    /// What happens beyond a quota.
    Overflow,
    /// A priority.
    Priority,
    /// Some of `arrival`, `receipt` and `failure`, with commas between.
    Events,
}

impl Syntax {
    /// What stands for the value in `--help`.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Text => "TEXT",
            Self::Address => "ADDRESS",
            Self::Switch => "BOOL",
            Self::Duration => "DURATION",
            Self::SizeLimit => "SIZE",
            Self::CountLimit => "N",
            Self::Overflow => "POLICY",
            Self::Priority => "0-7",
            Self::Events => "EVENTS",
        }
    }

    /// The JSON schema of the value.
    pub fn schema(self) -> Value {
        match self {
            Self::Text | Self::Address | Self::Events => json!({ "type": "string" }),
            Self::Switch => json!({ "type": "boolean" }),
            Self::Duration => json!({ "type": "integer", "minimum": 0 }),
            Self::SizeLimit | Self::CountLimit => json!({ "type": ["integer", "null"] }),
            Self::Overflow => {
                let policies = [Overflow::Refuse, Overflow::DropOldest, Overflow::DropNewest];
                json!({ "type": "string", "enum": policies })
            }
            Self::Priority => {
                let default = Priority::default().level();
                json!({ "type": "integer", "minimum": 0, "maximum": 7, "default": default })
            }
        }
    }

    /// Reads a value as the command line has it, and gives it as JSON has it.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        match self {
            Self::Text | Self::Events => Ok(text.into()),
            Self::Address => match text.parse::<Address>() {
                Ok(_) => Ok(text.into()),
                Err(error) => Err(error.to_string()),
            },
            Self::Switch => match text.parse::<bool>() {
                Ok(is_on) => Ok(is_on.into()),
                Err(_) => Err("write true or false".to_owned()),
            },
            Self::Duration => match parse_duration(text) {
                Ok(duration) => Ok(milliseconds(duration).into()),
                Err(error) => Err(error.to_string()),
            },
            Self::SizeLimit | Self::CountLimit if text.eq_ignore_ascii_case("none") => {
                Ok(Value::Null)
            }
            Self::SizeLimit => parse_size(text).map(Value::from).map_err(|error| error.to_string()),
            Self::CountLimit => match text.parse::<u64>() {
                Ok(count @ 1..) => Ok(count.into()),
                _ => Err("write a whole number above zero, or none".to_owned()),
            },
            Self::Overflow => match text.parse::<Overflow>() {
                Ok(policy) => Ok(json!(policy)),
                Err(error) => Err(error.to_string()),
            },
            Self::Priority => match text.parse().ok().and_then(Priority::new) {
                Some(priority) => Ok(priority.level().into()),
                None => Err("a priority is 0 to 7".to_owned()),
            },
        }
    }

    /// A value that JSON has, as the command line would give it.
    pub fn show(self, value: &Value) -> String {
        match (self, value) {
            (_, Value::Null) => "none".to_owned(),
            (_, Value::String(text)) => text.clone(),
            (Self::Duration, _) => match value.as_u64().unwrap_or(0) {
                0 => "0s".to_owned(),
                ms => format!("{:?}", std::time::Duration::from_millis(ms)),
            },
            _ => value.to_string(),
        }
    }
}
