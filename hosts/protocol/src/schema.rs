//! JSON schemas for the core's types, which know nothing of JSON.

use std::borrow::Cow;

use postroad_core::Account;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::QueueSetting;

/// The schema of an object that always has every one of these properties.
fn record(description: &str, properties: Map<String, Value>) -> Schema {
    let required: Vec<_> = properties.keys().collect();
    json_schema!({
        "type": "object",
        "description": description,
        "properties": properties,
        "required": required,
    })
}

/// Stands for [`Quota`](postroad_core::Quota).
pub(crate) struct QuotaSchema;

impl JsonSchema for QuotaSchema {
    fn schema_name() -> Cow<'static, str> {
        "Quota".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        record(
            "Limits on what is held. Null is no limit.",
            QueueSetting::schemas(QueueSetting::QUOTA),
        )
    }
}

/// Stands for [`Account`], which is nothing but counts.
pub(crate) struct LedgerSchema;

impl JsonSchema for LedgerSchema {
    fn schema_name() -> Cow<'static, str> {
        "Ledger".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let Value::Object(mut counts) = json!(Account::default()) else {
            unreachable!("a struct is an object")
        };
        for count in counts.values_mut() {
            *count = json!({ "type": "integer" });
        }
        record("How many messages were accepted, and what became of them.", counts)
    }
}
