//! Choosing messages on the command line.

use clap::{Arg, ArgAction, ArgMatches};
use postroad_client::MessageFilter;
use postroad_formats::parse_message_time;
use postroad_protocol::FilterOption;

use crate::flags::flags_from_table;

/// A flag for each condition of a filter.
pub struct FilterFlags(pub MessageFilter);

impl FilterFlags {
    fn arguments() -> impl Iterator<Item = Arg> {
        FilterOption::ALL.iter().map(|option| {
            Arg::new(option.name)
                .long(option.name)
                .value_name(option.placeholder)
                .help(option.meaning)
                .help_heading("Filters")
                .allow_hyphen_values(option.placeholder == "TIME")
                .action(if option.is_repeatable { ArgAction::Append } else { ArgAction::Set })
                .value_parser(|text: &str| {
                    let checked = (option.set)(&mut Default::default(), text, parse_message_time);
                    checked.map(|()| text.to_owned())
                })
        })
    }

    fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut filter = MessageFilter::default();
        for option in FilterOption::ALL {
            for text in matches.get_many::<String>(option.name).into_iter().flatten() {
                (option.set)(&mut filter, text, parse_message_time)?;
            }
        }
        // `send` trims its headers too.
        for (name, value) in &mut filter.headers {
            *name = name.trim().to_owned();
            *value = value.trim().to_owned();
        }
        Ok(Self(filter))
    }
}

flags_from_table!(FilterFlags);
