//! Seeing to it that a sweep's names and its places meet.

use std::collections::HashMap;

use anyhow::{bail, ensure};

use super::{script, source::Source};
use crate::{
    jobs::places::{Places, letters, resembles},
    show,
};

/// So many of a table's columns are named in a message.
const SHOWN: usize = 12;

/// Fails unless each source fills a place, and each place has at most one source. Braces that only
/// seem to be meant as a place stay as they are, and get a remark, which this returns.
pub(super) fn check(
    sources: &[Source],
    places: &Places,
    words: &[String],
    warm: bool,
) -> anyhow::Result<Vec<String>> {
    let mut used = HashMap::new();
    for source in sources {
        for name in source.names.iter().filter(|name| places.have(name)) {
            let (place, title) = (place(name), source.title());
            match used.insert(&**name, source) {
                Some(first) if std::ptr::eq(first, source) => {
                    bail!("{title}: the header has two columns for {place}: rename one")
                }
                Some(first) => bail!(
                    "both {} and {title} fill {place}: rename one",
                    first.title()
                ),
                None => {}
            }
        }
    }
    let used: Vec<_> = used.into_keys().collect();
    let mut remarks = Vec::new();
    for source in sources {
        let (title, mut unused) = (source.title(), source.names.clone());
        unused.retain(|name| !places.have(name));
        let near_miss = unused.iter().find_map(|name| {
            let inside = places
                .without(&used)
                .find(|inside| resembles(inside, name))?;
            let question = format!("is {} meant to be {}?", place(inside), place(name));
            Some((question, letters(inside) == letters(name)))
        });
        match (near_miss, unused.len() == source.names.len()) {
            (Some((question, _)), true) => bail!("{title} fills nothing: {question}"),
            (None, true) => bail!("{title} fills nothing: {}", advice(&unused, places, warm)),
            (Some((question, true)), false) => {
                bail!("{title}: {question} Write it as the header does")
            }
            (Some((question, false)), false) => {
                remarks.push(format!("{title}: {question} It stays as it is"))
            }
            (None, false) => {}
        }
        ensure!(
            source.len() > 0,
            "{title} has no values, so there would be no jobs"
        );
    }
    let plain = Places::of(words.iter().filter(|word| script::is_no_code(word)));
    let stray = plain
        .without(&used)
        .find(|inside| inside.starts_with(char::is_alphanumeric));
    if let Some(inside) = stray.filter(|_| remarks.is_empty()) {
        remarks.push(format!(
            "{} stays as it is: no source has that name",
            place(inside)
        ));
    }
    Ok(remarks)
}

fn place(name: &str) -> String {
    format!("{{{}}}", show::plain(name))
}

fn advice(names: &[String], places: &Places, warm: bool) -> String {
    if let Some(name) = names.iter().find(|name| places.have_after_dollar(name)) {
        return format!("after a `$`, {} is left to the shell", place(name));
    }
    let wanted = match names {
        [name] => place(name),
        _ => {
            let shown: Vec<_> = names.iter().take(SHOWN).map(|name| place(name)).collect();
            let more = if names.len() > SHOWN { ", …" } else { "" };
            format!("one of the header's names ({}{more})", shown.join(", "))
        }
    };
    match warm {
        true => format!("write {wanted} in --stdin"),
        false => format!("write {wanted} in the command, or in a flag such as --input"),
    }
}
