//! Which topics a list of grants lets its holder publish and subscribe to.

use postroad_core::Node;
use postroad_core::access::{Action, Grants};
use postroad_protocol::topics::covers;

/// Something that needs a permission by topic.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TopicAction<'r> {
    /// Publishing to this topic.
    Publish(&'r str),
    /// Subscribing to this filter, or being given a publication of this topic.
    Subscribe(&'r str),
}

/// An action is written as the least grant that allows it.
impl std::fmt::Display for TopicAction<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (word, filter) = self.parts();
        write!(out, "{word}{:.200}", filter.escape_debug().to_string())
    }
}

impl<'r> TopicAction<'r> {
    fn parts(self) -> (&'static str, &'r str) {
        match self {
            Self::Publish(topic) => ("publish:", topic),
            Self::Subscribe(filter) => ("subscribe:", filter),
        }
    }
}

/// The filters of the grants that start with `word`.
fn filters<'g>(grants: Grants<'g>, word: &'g str) -> impl Iterator<Item = &'g str> {
    grants.as_str().split(',').filter_map(move |grant| grant.trim().strip_prefix(word))
}

/// Whether one of the grants covers all that the action concerns.
pub(crate) fn allows_topic(grants: Grants, action: TopicAction) -> bool {
    let (word, wanted) = action.parts();
    filters(grants, word).any(|filter| filter == "*" || covers(filter, wanted))
        || grants.allow(Action::Administer)
}

/// Whether a topic may be published for another node. Its link has let it send publications, so it
/// may have any topic unless it has been given some.
pub(super) fn peer_may_publish(node: &Node, origin: &str, topic: &str) -> bool {
    let Ok(origin) = origin.parse() else { return false };
    let grants = node.peer_access(&origin).grants;
    filters(grants, "publish:").next().is_none()
        || allows_topic(grants, TopicAction::Publish(topic))
}
