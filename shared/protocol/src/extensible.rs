//! Macros for the enums and structs that later releases may add to.

/// An enum of JSON words that later releases may add to.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)+
            /// A word from a later release.
            #[serde(other, rename = "unknown")]
            Unknown,
        }

        #[cfg(feature = "schema")]
        crate::schema::by_hand!($name, {
            "type": "string",
            "description": "Later releases may add words.",
            "examples": [$($word),+],
        });

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)+
                    Self::Unknown => "unknown",
                })
            }
        }
    };
}
pub(crate) use words;

/// A struct that later releases may add to.
///
/// The first block has the fields that it was released with, which are the arguments of `new`. Any
/// further field goes in a second block, `added { … }`. Such a field starts at its default, is
/// optional in JSON, and is left out of JSON while it has its default.
macro_rules! fields {
    (
        $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }
        $(added { $($(#[$added_doc:meta])* $added:ident: $added_type:ty,)+ })?
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
            $($(
                $(#[$added_doc])*
                #[serde(default, skip_serializing_if = "crate::extensible::is_default")]
                pub $added: $added_type,
            )+)?
        }

        impl $name {
            pub fn new($($field: $type),+) -> Self {
                Self {
                    $($field,)+
                    $($($added: Default::default(),)+)?
                }
            }
        }
    };
}
pub(crate) use fields;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
#[expect(unreachable_pub, reason = "the macro makes public types")]
mod tests {
    use serde_json::{from_value, json};

    fields! {
        Released {
            count: u32,
        }
    }

    fields! {
        Extended {
            count: u32,
        }
        added {
            owners: Vec<String>,
        }
    }

    #[test]
    fn an_added_field_changes_neither_the_constructor_nor_the_released_json() {
        let released = json!(Released::new(7));
        assert_eq!(json!(Extended::new(7)), released);
        assert_eq!(from_value::<Extended>(released).unwrap(), Extended::new(7));
    }

    #[test]
    fn an_added_field_is_read_by_its_release_and_ignored_by_the_one_before() {
        let mut extended = Extended::new(7);
        extended.owners.push("ada".into());
        let json = json!(extended);
        assert_eq!(from_value::<Extended>(json.clone()).unwrap(), extended);
        assert_eq!(from_value::<Released>(json).unwrap(), Released::new(7));
    }
}
