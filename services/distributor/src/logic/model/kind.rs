//! The name of a kind.

use std::sync::Arc;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindName {
    /// Needs are learned under this.
    pub name: Arc<str>,
    /// The name that the first release gave, if that is another. Caps, cancels and lists accept it too.
    pub alias: Option<Arc<str>>,
}

impl KindName {
    pub(crate) fn plain(name: &str) -> Self {
        Self {
            name: name.into(),
            alias: None,
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(self.alias.as_deref())
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }
}
