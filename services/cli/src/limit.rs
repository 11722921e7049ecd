//! The value of a flag that sets a limit or lifts it.

use std::{fmt::Display, str::FromStr};

/// A number, or `none`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit<T>(pub Option<T>);

impl<T: FromStr<Err: Display>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = (text != "none").then(|| text.parse()).transpose();
        (number.map(Self)).map_err(|cause| format!("{cause}: give a whole number, or `none`"))
    }
}
