//! The parameters that choose messages.

use postroad_formats::parse_message_time;
use postroad_protocol::{FilterOption, MessageFilter};
use serde_json::json;

use super::error::{HttpError, HttpResult};
use super::openapi::Parameter;
use super::params::{Params, with_plus_restored};

/// How one operation names the conditions of a filter.
#[derive(Clone, Copy)]
pub(super) struct FilterParams {
    /// The parameter for the condition `to`.
    to: &'static str,
}

impl FilterParams {
    pub const USUAL: Self = Self { to: "to" };
    /// A move's own `to` is where the messages go.
    pub const OF_MOVE: Self = Self { to: "sent_to" };

    fn name(self, option: &FilterOption) -> String {
        if option.name == "to" { self.to.to_owned() } else { option.name.replace('-', "_") }
    }

    pub fn describe(self) -> impl Iterator<Item = Parameter> {
        FilterOption::ALL.iter().map(move |option| {
            if !option.is_repeatable {
                return Parameter::text(&self.name(option), option.meaning);
            }
            let list = json!({ "type": "array", "items": { "type": "string" } });
            let meaning = format!("`{}`. {}", option.placeholder, option.meaning);
            Parameter::new(&self.name(option), list, &meaning)
        })
    }

    pub fn take(self, params: &mut Params) -> HttpResult<MessageFilter> {
        let mut filter = MessageFilter::default();
        for option in FilterOption::ALL {
            let name = self.name(option);
            let texts = if option.is_repeatable {
                params.all(&name)
            } else {
                params.take(&name)?.into_iter().collect()
            };
            for text in texts {
                (option.set)(&mut filter, &text, |time| {
                    parse_message_time(&with_plus_restored(time))
                })
                .map_err(|cause| HttpError::invalid(format!("{name}: {cause}")))?;
            }
        }
        Ok(filter)
    }
}
