//! What a ticket keeps of a request's inputs, to show them and to run the request again.

use serde::{Deserialize, Serialize};

use super::input::Input;

/// Where in a job an input's value is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Place {
    /// Which one, and from which byte on.
    Argument(usize, usize),
    Stdin,
    File(String),
    /// In the object that a worker gets.
    Field,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Kept {
    Whole(String),
    Part {
        bytes: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        start: Option<String>,
        at: Place,
    },
}

impl Kept {
    /// The lengths to which values are cut, each in turn, until all fit in a ticket.
    pub(super) const LENGTHS: [usize; 3] = [600, 120, 20];

    pub(super) fn new(input: &Input, value: &[u8], at: Place) -> Self {
        let start = &value[..value.len().min(Self::LENGTHS[0])];
        let start = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Self::Part {
            bytes: value.len() as u64,
            start: (!input.is_binary()).then(|| start.into()),
            at,
        }
    }

    /// A value in a worker's object, of which so much is shown.
    pub(crate) fn of_field(value: &[u8], most: usize) -> Self {
        let (bytes, start) = (value.len() as u64, String::from_utf8(value.into()).ok());
        Self::Part {
            bytes,
            start,
            at: Place::Field,
        }
        .cut(most)
    }

    pub(super) fn without_text(bytes: u64, at: Place) -> Self {
        let start = None;
        Self::Part { bytes, start, at }
    }

    pub(super) fn cut(&self, most: usize) -> Self {
        let mut cut = self.clone();
        if let Self::Part {
            bytes,
            start: Some(start),
            ..
        } = &mut cut
        {
            start.truncate(start.floor_char_boundary(most));
            if start.len() as u64 == *bytes {
                return Self::Whole(std::mem::take(start));
            }
        }
        cut
    }
}
