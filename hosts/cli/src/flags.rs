//! The flags that follow from the descriptions of a queue's settings and a send's options.

use clap::{Arg, ArgAction, ArgMatches};
use postroad_protocol::{
    QueueSetting, QueueSettings, QuotaSettings, SendOption, SendOptions, Syntax,
};
use serde_json::Value;

/// Implements clap's traits for a type that has the functions `arguments` and `read`.
macro_rules! flags_from_table {
    ($flags:ty) => {
        impl clap::Args for $flags {
            fn augment_args(command: clap::Command) -> clap::Command {
                command.args(Self::arguments())
            }

            fn augment_args_for_update(command: clap::Command) -> clap::Command {
                Self::augment_args(command)
            }
        }

        impl clap::FromArgMatches for $flags {
            fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
                Self::read(matches).map_err(|cause| {
                    clap::Error::raw(clap::error::ErrorKind::ValueValidation, cause)
                })
            }

            fn update_from_arg_matches(
                &mut self,
                matches: &clap::ArgMatches,
            ) -> Result<(), clap::Error> {
                *self = Self::from_arg_matches(matches)?;
                Ok(())
            }
        }
    };
}

pub(crate) use flags_from_table;

/// A description as `--help` shows it, without Markdown's marks.
pub fn help(meaning: &str) -> String {
    meaning.replace('`', "")
}

fn setting_argument(setting: &'static QueueSetting) -> Arg {
    let QueueSetting { flag, syntax, .. } = *setting;
    let argument = Arg::new(flag).long(flag).value_name(syntax.placeholder());
    let argument = argument.value_parser(move |text: &str| syntax.parse(text));
    let meaning = help(setting.meaning());
    match syntax {
        Syntax::Switch => argument
            .help(meaning)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Syntax::SizeLimit | Syntax::CountLimit => argument.help(meaning + r#", or "none""#),
        _ => argument.help(meaning),
    }
}

/// The changes that these settings' flags ask for, or `None` if no such flag is given.
fn read_settings(
    table: impl Iterator<Item = &'static QueueSetting>,
    matches: &ArgMatches,
) -> Result<Option<QueueSettings>, String> {
    let mut settings = None;
    for setting in table {
        if let Some(value) = matches.get_one::<Value>(setting.flag) {
            setting.set(settings.get_or_insert_default(), value.clone())?;
        }
    }
    Ok(settings)
}

/// A flag for each setting of a queue.
pub struct QueueFlags(pub QueueSettings);

impl QueueFlags {
    fn table() -> impl Iterator<Item = &'static QueueSetting> {
        QueueSetting::QUOTA.iter().chain(QueueSetting::ALL)
    }

    fn arguments() -> impl Iterator<Item = Arg> {
        Self::table().map(setting_argument)
    }

    fn read(matches: &ArgMatches) -> Result<Self, String> {
        Ok(Self(read_settings(Self::table(), matches)?.unwrap_or_default()))
    }
}

flags_from_table!(QueueFlags);

/// A flag for each part of a quota. The value is `None` if none of them is given.
pub struct QuotaFlags(pub Option<QuotaSettings>);

impl QuotaFlags {
    fn arguments() -> impl Iterator<Item = Arg> {
        QueueSetting::QUOTA.iter().map(setting_argument)
    }

    fn read(matches: &ArgMatches) -> Result<Self, String> {
        let settings = read_settings(QueueSetting::QUOTA.iter(), matches)?;
        Ok(Self(settings.map(|settings| settings.quota)))
    }
}

flags_from_table!(QuotaFlags);

/// A flag for each option of a send, or only for those that a publication can have.
pub struct OptionFlags<const IS_PUBLICATION: bool>(pub SendOptions);
pub type SendFlags = OptionFlags<false>;
pub type PublishFlags = OptionFlags<true>;

impl<const IS_PUBLICATION: bool> OptionFlags<IS_PUBLICATION> {
    fn table() -> impl Iterator<Item = &'static SendOption> {
        SendOption::ALL.iter().filter(|option| !IS_PUBLICATION || option.suits_publication())
    }

    fn arguments() -> impl Iterator<Item = Arg> {
        let header = Arg::new("header")
            .long("header")
            .value_name("NAME=VALUE")
            .value_parser(crate::pair)
            .action(ArgAction::Append)
            .help("A header; give it once for each");
        Self::table().map(Self::argument).chain([header])
    }

    fn argument(option: &'static SendOption) -> Arg {
        let argument = Arg::new(option.name).long(option.name).help(option.meaning);
        if option.syntax == Syntax::Switch {
            return argument.action(ArgAction::SetTrue);
        }
        let argument =
            argument.value_name(option.syntax.placeholder()).value_parser(|text: &str| {
                option.syntax.parse(text)?;
                option.set(&mut SendOptions::default(), text).map(|()| text.to_owned())
            });
        match option.syntax {
            Syntax::Events => argument.action(ArgAction::Append).requires("notify"),
            _ => argument,
        }
    }

    fn read(matches: &ArgMatches) -> Result<Self, String> {
        let mut options = SendOptions::default();
        for option in Self::table() {
            if option.syntax == Syntax::Switch {
                option.set(&mut options, &matches.get_flag(option.name).to_string())?;
            } else if let Some(values) = matches.get_many::<String>(option.name) {
                option.set(&mut options, &values.cloned().collect::<Vec<_>>().join(","))?;
            }
        }
        options.headers = matches.get_many("header").into_iter().flatten().cloned().collect();
        Ok(Self(options))
    }
}

flags_from_table!(SendFlags);
flags_from_table!(PublishFlags);
