//! Seeing to it that a sweep's names and its places meet.

use std::collections::HashMap;

use anyhow::{bail, ensure};

use super::source::Source;
use crate::{
    jobs::places::{Places, resembles},
    show,
};

/// So many of a table's columns are named in a message.
const SHOWN: usize = 12;

/// Fails unless each source fills a place, and each place has at most one source. Returns a remark
/// on each name that seems to be mistyped in a table that is otherwise used.
pub(super) fn check(
    sources: &[Source],
    places: &Places,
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
            Some(format!("is {} meant to be {}?", place(inside), place(name)))
        });
        if unused.len() == source.names.len() {
            let advice = near_miss.unwrap_or_else(|| advice(&unused, places, warm));
            bail!("{title} fills nothing: {advice}");
        }
        ensure!(
            source.len() > 0,
            "{title} has no values, so there would be no jobs"
        );
        remarks.extend(near_miss.map(|question| format!("{title}: {question} It stays as it is")));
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
