//! How one entry in the list of a queue's settings becomes fields, conversions and a description.

use postroad_core::Overflow;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The value of a setting, to which a client can ask for a change.
pub(super) trait Change {
    /// The value in a change.
    type New: DeserializeOwned;
    /// What null in HTTP's JSON stands for. `None` is no change.
    const NULL: Option<Self::New> = None;

    fn change(&mut self, new: &Option<Self::New>);

    fn read(json: Value) -> Result<Option<Self::New>, serde_json::Error> {
        if json.is_null() { Ok(Self::NULL) } else { serde_json::from_value(json).map(Some) }
    }
}

macro_rules! plain_values {
    ($($value:ty),*) => {$(
        impl Change for $value {
            type New = Self;

            fn change(&mut self, new: &Option<Self>) {
                if let Some(new) = new {
                    self.clone_from(new);
                }
            }
        }
    )*};
}

plain_values!(String, bool, u32, u64, Overflow);

/// In a change, the largest number lifts a limit, since `None` leaves it as it is.
macro_rules! limits {
    ($($number:ty),*) => {$(
        impl Change for Option<$number> {
            type New = $number;
            const NULL: Self = Some(<$number>::MAX);

            fn change(&mut self, new: &Self) {
                match *new {
                    Some(<$number>::MAX) => *self = None,
                    Some(limit) => *self = Some(limit),
                    None => {}
                }
            }
        }
    )*};
}

limits!(u32, u64);

/// Gives a value as the core takes it, which borrows text.
pub(super) trait Lend<'v, Lent> {
    fn lend(&'v self) -> Lent;
}

impl<'v> Lend<'v, &'v str> for String {
    fn lend(&'v self) -> &'v str {
        self
    }
}

impl<T: Copy> Lend<'_, T> for T {
    fn lend(&self) -> T {
        *self
    }
}

/// Makes the `QueueSetting` for a field that `QueueSettings` and `QueueInfo` both have.
macro_rules! setting {
    ($($field:ident).+: $value:ty, $syntax:ident, $key:literal, $flag:literal, $meaning:expr) => {
        QueueSetting {
            key: $key,
            flag: $flag,
            syntax: Syntax::$syntax,
            meaning: $meaning,
            set: |settings, json| {
                settings.$($field).+ = <$value as Change>::read(json)?;
                Ok(())
            },
            get: |queue| json!(queue.$($field).+),
        }
    };
}

/// Declares `QueueSettings`, `QueueInfo` and `QueueSetting::ALL` from the list of settings.
macro_rules! queue_settings {
    ($(
        $(#[doc = $meaning:literal])+
        $field:ident: $value:ty, $change:ty, $syntax:ident, key $key:literal, flag $flag:literal;
    )*) => {
        /// Settings to give a queue. Those left as `None` stay as they are, or take their defaults.
        /// The largest number lifts a limit.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct QueueSettings {
            /// The most that the queue may hold. A journal or an outgoing queue can be given
            /// nothing else.
            pub quota: QuotaSettings,
            $(
                $(#[doc = $meaning])+
                // An older node refuses a setting that it does not know, even one that is null.
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $field: $change,
            )*
        }

        /// A queue as it is now.
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        #[schemars(rename = "Queue")]
        #[non_exhaustive]
        pub struct QueueInfo {
            /// The queue's name, or for an outgoing queue the address that its messages are for.
            pub name: String,
            /// What the queue is used for.
            pub kind: QueueKind,
            /// The queue's `PUBLIC=` or `PRIVATE=` address, if it is on this node.
            pub format_name: Option<String>,
            /// The queue's GUID, if it is public.
            pub guid: Option<String>,
            /// The most that the queue may hold.
            #[schemars(with = "QuotaSchema")]
            pub quota: Quota,
            $(
                $(#[doc = $meaning])+
                #[serde(rename = $key)]
                pub $field: $value,
            )*
            /// How many messages the queue holds, leased ones included.
            pub messages: u64,
            /// The size of the messages' bodies.
            pub bytes: u64,
            /// How many messages are out with consumers.
            pub leased: u64,
            /// How many messages wait for a retry.
            pub retrying: u64,
            /// How long the oldest message has been on this node.
            pub oldest_ms: Option<u64>,
            /// How far back every idempotency key for the queue is remembered, once any is forgotten.
            pub key_reach_ms: Option<u64>,
            /// What became of all the messages that the queue has held.
            #[schemars(with = "LedgerSchema")]
            pub ledger: Account,
            /// For the dead letters: the position after the last, as a move's `before` or a page's
            /// `cursor`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub end: Option<String>,
        }

        impl QueueSetting {
            /// Every setting but the parts of the [quota](Self::QUOTA).
            pub const ALL: &[Self] =
                &[$(setting!($field: $value, $syntax, $key, $flag, concat!($($meaning),+))),*];
        }

        #[doc(hidden)]
        impl QueueInfo {
            /// A description that has only the core's settings.
            pub fn from_options(options: &QueueOptions) -> Self {
                Self { quota: options.quota, $($field: options.$field.to_owned(),)* ..Self::default() }
            }

            /// The queue's settings as the core takes them.
            pub fn options(&self) -> QueueOptions<'_> {
                let mut options = QueueOptions::default();
                options.quota = self.quota;
                $(options.$field = self.$field.lend();)*
                options
            }

            /// Makes the changes that a client has asked for.
            pub fn apply(&mut self, changes: &QueueSettings) {
                self.quota = changes.quota.applied_to(self.quota);
                $(self.$field.change(&changes.$field);)*
            }
        }
    };
}

pub(super) use {queue_settings, setting};
