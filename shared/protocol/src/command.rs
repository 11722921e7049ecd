//! What a job runs.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

/// A summary is repeated in every result and every row of a list.
const SUMMARY_CHARS: usize = 200;

/// What a job runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum Command {
    /// A program and its arguments, run as they are.
    Argv(Vec<String>),
    /// A line for `sh -c`.
    Shell(String),
}

impl Command {
    pub fn argv<S: Into<String>>(words: impl IntoIterator<Item = S>) -> Self {
        Self::Argv(words.into_iter().map(Into::into).collect())
    }

    pub fn shell(line: impl Into<String>) -> Self {
        Self::Shell(line.into())
    }

    /// The start of the command as one would type it, for people. Control characters are kept.
    pub fn summary(&self) -> String {
        let bare = |c: char| c.is_alphanumeric() || "-_./:=,+@%".contains(c);
        let mut text = String::new();
        for word in self.words().iter().take(SUMMARY_CHARS) {
            let word: String = word.chars().take(SUMMARY_CHARS + 1).collect();
            if !text.is_empty() {
                text.push(' ');
            }
            match matches!(self, Self::Shell(_)) || !word.is_empty() && word.chars().all(bare) {
                true => text += &word,
                false => text += &format!("'{}'", word.replace('\'', r"'\''")),
            }
        }
        if let Some((end, _)) = text.char_indices().nth(SUMMARY_CHARS) {
            text.replace_range(end.., "…");
        }
        text
    }

    #[doc(hidden)]
    pub fn words(&self) -> &[String] {
        match self {
            Self::Argv(words) => words,
            Self::Shell(line) => std::slice::from_ref(line),
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ArrayOrLine;

        impl<'de> de::Visitor<'de> for ArrayOrLine {
            type Value = Command;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array of strings, or a string for the shell")
            }

            fn visit_str<E: de::Error>(self, line: &str) -> Result<Command, E> {
                Ok(Command::shell(line))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, words: A) -> Result<Command, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(words)).map(Command::Argv)
            }
        }

        deserializer.deserialize_any(ArrayOrLine)
    }
}
