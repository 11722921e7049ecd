//! The places in a command or a flag, such as `{}` and `{sample/.}`, and the values that fill them.

/// What one job of a list has for its places.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Values<'a> {
    /// The line or number, for `{}`.
    pub item: Option<&'a str>,
}

impl<'a> Values<'a> {
    pub(super) fn item(item: &'a str) -> Self {
        Self { item: Some(item) }
    }

    /// A value is never searched for further places.
    pub(super) fn fill(&self, template: &str) -> String {
        template.replace("{}", self.item.unwrap_or("{}"))
    }
}
