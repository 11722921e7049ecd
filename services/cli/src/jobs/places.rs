//! The places in a command or a flag, such as `{}` and `{sample/.}`, and the values that fill them.

use std::{borrow::Cow, collections::BTreeSet, fmt::Display, ops::Range, str::FromStr};

use anyhow::anyhow;

type Part = fn(&str) -> &str;

/// What may follow a name, and the part of the value that GNU parallel takes for it.
const PARTS: [(&str, Part); 5] = [
    ("", |path| path),
    ("/.", |path| without_extension(base(path))),
    ("//", folder),
    (".", without_extension),
    ("/", base),
];

fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn without_extension(path: &str) -> &str {
    let dot = path.rfind(['.', '/']);
    (dot.filter(|at| path[*at..].starts_with('.'))).map_or(path, |at| &path[..at])
}

/// As `dirname` has it.
fn folder(path: &str) -> &str {
    let parent = path.trim_end_matches('/').rsplit_once('/');
    match parent.map_or("", |(parent, _)| parent.trim_end_matches('/')) {
        "" if path.starts_with('/') => "/",
        "" => ".",
        parent => parent,
    }
}

/// Each pair of braces with no other brace between them, and what is between them.
fn braces(template: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    template.match_indices('{').filter_map(|(start, _)| {
        let rest = &template[start + 1..];
        let (length, brace) = rest.match_indices(['{', '}']).next()?;
        (brace == "}").then(|| (start..start + length + 2, &rest[..length]))
    })
}

/// `${name}` is the shell's. `{}` has been filled after a `$` since before there were names.
fn is_ours(template: &str, (range, inside): &(Range<usize>, &str)) -> bool {
    inside.is_empty() || !template[..range.start].ends_with('$')
}

/// The names that the inside of a place could have, each with its part. `{.}` has none.
fn readings(inside: &str) -> impl Iterator<Item = (&str, Part)> {
    let reading = |(suffix, part)| Some((inside.strip_suffix(suffix)?, part));
    let readings = PARTS.into_iter().filter_map(reading);
    readings.filter(|(name, _)| name.is_empty() == inside.is_empty())
}

/// What one job of a list has for its places.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Values<'a> {
    /// Names with their values. The empty name is that of `{}`.
    pub pairs: &'a [(&'a str, &'a str)],
    /// For `{#}`.
    pub number: Option<usize>,
}

impl<'a> Values<'a> {
    pub(super) fn get(&self, name: &str) -> Option<&'a str> {
        let pair = self.pairs.iter().find(|(known, _)| *known == name);
        pair.map(|(_, value)| *value)
    }

    pub(super) fn have_names(&self) -> bool {
        self.pairs.iter().any(|(name, _)| !name.is_empty())
    }

    /// The places that these values fill, and with what.
    pub(super) fn find(
        &self,
        template: &str,
    ) -> impl Iterator<Item = (Range<usize>, Cow<'a, str>)> {
        let ours = braces(template).filter(|place| is_ours(template, place));
        ours.filter_map(|(range, inside)| {
            let value = match self.number.filter(|_| inside == "#") {
                Some(number) => number.to_string().into(),
                None => readings(inside)
                    .find_map(|(name, part)| self.get(name).map(part))?
                    .into(),
            };
            Some((range, value))
        })
    }

    /// A value is never searched for further places.
    pub(super) fn fill(&self, template: &str) -> String {
        let (mut filled, mut done) = (String::new(), 0);
        for (range, value) in self.find(template) {
            filled.extend([&template[done..range.start], &value]);
            done = range.end;
        }
        filled + &template[done..]
    }
}

/// The places that some templates have, whether or not anything fills them.
#[derive(Debug, Default)]
pub(super) struct Places {
    ours: BTreeSet<String>,
    after_dollar: BTreeSet<String>,
}

impl Places {
    pub(super) fn of<'a>(templates: impl IntoIterator<Item = &'a String>) -> Self {
        let mut places = Self::default();
        for template in templates {
            for place in braces(template).filter(|(_, inside)| *inside != "#") {
                match is_ours(template, &place) {
                    true => places.ours.insert(place.1.into()),
                    false => places.after_dollar.insert(place.1.into()),
                };
            }
        }
        places
    }

    pub(super) fn have(&self, name: &str) -> bool {
        self.ours.iter().any(|inside| is_for(inside, name))
    }

    pub(super) fn have_after_dollar(&self, name: &str) -> bool {
        self.after_dollar.iter().any(|inside| is_for(inside, name))
    }

    /// The insides of the places that none of these names fills.
    pub(super) fn without(&self, names: &[&str]) -> impl Iterator<Item = &str> {
        let insides = self.ours.iter().map(String::as_str);
        insides.filter(|inside| !names.iter().any(|name| is_for(inside, name)))
    }
}

fn is_for(inside: &str, name: &str) -> bool {
    readings(inside).any(|(read, _)| read == name)
}

/// A name without its case and its punctuation.
pub(super) fn letters(text: &str) -> String {
    (text.to_lowercase()).replace(|c: char| !c.is_alphanumeric(), "")
}

/// Whether the inside of a place may be a mistyped name: in another case, with other punctuation,
/// or with a slip in every few letters.
pub(super) fn resembles(inside: &str, name: &str) -> bool {
    let (inside, name) = (letters(inside), letters(name));
    let slips = inside.len().max(name.len()).div_ceil(2) / 2;
    !name.is_empty()
        && inside.len().abs_diff(name.len()) <= slips.min(2)
        && strsim::osa_distance(&inside, &name) <= slips.min(2)
}

/// The value of a flag that is no text, or a template for it.
#[derive(Debug, Clone)]
pub(super) enum Fillable<T> {
    Given(T),
    Template(String),
}

impl<T: FromStr> FromStr for Fillable<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        match braces(text).next() {
            Some(_) => Ok(Self::Template(text.into())),
            None => text.parse().map(Self::Given),
        }
    }
}

impl<T: FromStr<Err: Display> + Copy> Fillable<T> {
    pub(super) fn template(flag: &Option<Self>) -> Option<&String> {
        match flag {
            Some(Self::Template(template)) => Some(template),
            _ => None,
        }
    }

    /// An empty value leaves the flag out, as for a table's row that has no wish of its own.
    pub(super) fn fill(
        flag: &Option<Self>,
        name: &str,
        values: &Values,
    ) -> anyhow::Result<Option<T>> {
        match flag {
            None => Ok(None),
            Some(Self::Given(value)) => Ok(Some(*value)),
            Some(Self::Template(template)) => {
                let text = values.fill(template);
                let parsed = (!text.trim().is_empty()).then(|| text.trim().parse());
                (parsed.transpose()).map_err(|why| anyhow!("{name} cannot be {text:?}: {why}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(template: &str, value: &str) -> String {
        let pairs = &[("f", value), ("No.", "7")];
        let number = Some(3);
        Values { pairs, number }.fill(template)
    }

    #[test]
    fn a_place_takes_its_part_of_the_value() {
        for (path, parts) in [
            ("a/b/c.tar.gz", "a/b/c.tar|c.tar.gz|a/b|c.tar"),
            ("a.d/c", "a.d/c|c|a.d|c"),
            (".rc", "|.rc|.|"),
            ("/x.", "/x|x.|/|x"),
            ("a//b/", "a//b/||a|"),
        ] {
            assert_eq!(fill("{f.}|{f/}|{f//}|{f/.}", path), parts);
        }
    }

    #[test]
    fn other_braces_stay_and_a_value_is_not_filled_again() {
        let others = "${f} ${#} {} {.} {g} { f } {f,g} {print $1} {f";
        assert_eq!(fill(others, "x"), others);
        assert_eq!(
            fill(r#"{"a": {f}} {{#}} {No.}"#, "{#}"),
            r#"{"a": {#}} {3} 7"#
        );
    }

    #[test]
    fn a_slip_resembles_its_name_and_another_word_does_not() {
        for (inside, name) in [
            ("smaple/.", "sample"),
            ("sample_id", "Sample ID"),
            ("lrr", "lr"),
        ] {
            assert!(resembles(inside, name), "{inside}");
        }
        for (inside, name) in [("i", "id"), ("r1", "r2"), ("print $1", "sample"), ("", "#")] {
            assert!(!resembles(inside, name), "{inside}");
        }
    }
}
