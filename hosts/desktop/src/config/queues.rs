//! The queues that the configuration declares.

use postroad_core::{Error, Node, QueueName};
use postroad_protocol::{QueueInfo, QueueSetting, QueueSettings, Syntax};

use super::key::{Entry, ON};
use super::tables::QUEUES;
use super::{Config, ConfigError, parse, unknown_key};

/// The key of a declared queue's name.
pub(super) const NAME: &str = "name";

/// A queue that is made if it is missing, at start-up and when it is first declared.
#[derive(Clone, Debug)]
pub(crate) struct DeclaredQueue {
    pub name: QueueName,
    settings: QueueSettings,
}

/// Each setting of a queue, with its key in the file.
pub(super) fn known_settings() -> Vec<(String, &'static QueueSetting)> {
    let plain = QueueSetting::ALL.iter().map(|setting| (setting.key.to_owned(), setting));
    let quota = QueueSetting::QUOTA.iter().map(|part| (format!("quota.{}", part.key), part));
    plain.chain(quota).collect()
}

impl DeclaredQueue {
    fn new(name: &str) -> Result<Self, String> {
        let name: QueueName = parse::from_str(name)?;
        if name == QueueName::dead_letters() {
            return Err("every node has that queue, and it takes no settings".to_owned());
        }
        Ok(Self { name, settings: QueueSettings::default() })
    }

    /// Sets a key to a value that is written as on the command line, or is a number as in JSON.
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let known = known_settings();
        let Some((_, setting)) = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(key))
        else {
            let flag = key.replace('_', "-");
            return Err(match known.iter().find(|(_, setting)| setting.flag == flag) {
                Some((meant, _)) => format!("unknown key '{key}'; write {meant}"),
                None => unknown_key(key, known.iter().map(|(known, _)| known.as_str())).0,
            });
        };
        let json = match (setting.syntax, value.parse::<u64>()) {
            (Syntax::Duration, Ok(milliseconds)) => milliseconds.into(),
            (syntax, _) => syntax.parse(value).map_err(|cause| format!("{key}: {cause}"))?,
        };
        setting.set(&mut self.settings, json)?;
        self.described().options().check_values().map_err(|error| format!("{key}: {error}"))
    }

    fn described(&self) -> QueueInfo {
        let mut queue = QueueInfo::default();
        queue.apply(&self.settings);
        queue
    }

    pub fn exists(&self, node: &mut Node) -> bool {
        self.name.as_str().parse().is_ok_and(|address| node.queue_number(&address).is_ok())
    }

    /// Stages the queue unless the node has it.
    pub fn create_if_missing(&self, node: &mut Node) -> Result<(), Error> {
        let queue = self.described();
        match node.retry(|node| node.create_queue(&self.name, queue.options())) {
            Ok(()) => {
                tracing::info!("created queue {}, which the configuration declares", self.name)
            }
            Err(Error::QueueExists) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn for_queue(name: &str, cause: &str) -> ConfigError {
    ConfigError(format!("queue '{}': {cause}", name.escape_debug()))
}

impl Config {
    /// Declares a queue, which the node makes when it starts unless it has one of that name. The
    /// `settings` are keys and values as a `[[queues]]` of the configuration file has them.
    pub fn add_queue(&mut self, name: &str, settings: &[(&str, &str)]) -> Result<(), ConfigError> {
        let mut queue = DeclaredQueue::new(name).map_err(|cause| for_queue(name, &cause))?;
        if self.declares(&queue.name) {
            return Err(for_queue(name, "it is declared twice"));
        }
        for (key, value) in settings {
            queue.set(key, value).map_err(|cause| for_queue(name, &cause))?;
        }
        let entry = Entry::new(&QUEUES, name);
        self.given.record(entry.key(), ON);
        for (key, value) in settings {
            self.given.record(entry.field(key), value);
        }
        self.queues.push(queue);
        Ok(())
    }

    pub(crate) fn declares(&self, name: &QueueName) -> bool {
        self.queues.iter().any(|queue| queue.name == *name)
    }

    /// Sets a key of the queue that was declared last.
    pub(super) fn set_in_last_queue(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let queue = self.queues.last_mut().expect("a queue's name is read before its settings");
        queue.set(key, value).map_err(ConfigError)?;
        self.given.record(Entry::new(&QUEUES, queue.name.as_str()).field(key), value);
        Ok(())
    }
}
