//! A program that compiles against a release's libraries compiles against these.

use std::{collections::BTreeSet, path::Path};

use plimsoll_tests::Build;

/// One line for each public item, field, variant and trait implementation, with its types.
type Api = BTreeSet<String>;

/// Rustdoc lists these, but no stable program can depend on them.
const UNSTABLE_TRAITS: [&str; 3] = ["::Freeze ", "::UnsafeUnpin ", "::StructuralPartialEq "];

fn api(folder: &Path, library: &str) -> Api {
    let json = folder.join(format!("{library}.json"));
    let builder = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    let api = builder
        .build()
        .expect("public-api reads this rustdoc's JSON");
    let lines = api.items().map(ToString::to_string);
    let stable = lines.filter(|line| !UNSTABLE_TRAITS.iter().any(|name| line.contains(name)));
    match library {
        "plimsoll_protocol" => stable.collect(),
        _ => stable.map(|line| without_protocol_modules(&line)).collect(),
    }
}

/// Rustdoc names another crate's type by the private module that defines it, which may change.
fn without_protocol_modules(line: &str) -> String {
    let mut parts = line.split("plimsoll_protocol::");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |line, path| {
        line + path.trim_start_matches(|c: char| !c.is_uppercase())
    })
}

/// What was removed or changed, and what was added to a type that is not `#[non_exhaustive]`.
fn breaks(released: &Api, current: &Api) -> Vec<String> {
    let exhaustive = released.iter().filter_map(|line| {
        let declared = (line.strip_prefix("pub enum ")).or(line.strip_prefix("pub struct "))?;
        Some(format!("pub {}::", declared.split(['<', '(']).next()?))
    });
    let exhaustive: Vec<_> = exhaustive.collect();
    let extends = |line: &&String| exhaustive.iter().any(|member| line.starts_with(member));
    let gone = released.difference(current).map(|line| format!("- {line}"));
    let added = current.difference(released).filter(extends);
    gone.chain(added.map(|line| format!("+ {line}"))).collect()
}

#[test]
fn the_libraries_have_no_breaking_change() {
    for release in Build::releases() {
        let (released, current) = (release.rustdoc(), Build::current().rustdoc());
        for library in ["plimsoll_protocol", "plimsoll_client"] {
            let [released, current] = [&released, &current].map(|doc| api(doc.path(), library));
            assert!(released.len() > 100, "{library} has only {released:#?}");
            let breaks = breaks(&released, &current).join("\n");
            let version = release.version();
            assert!(breaks.is_empty(), "{library} breaks {version}:\n{breaks}");
        }
    }
}

#[test]
fn a_change_or_a_new_member_of_an_exhaustive_type_is_a_break() {
    let released = [
        "pub enum a::Closed",
        "#[non_exhaustive] pub enum a::Open",
        "pub fn a::Open::new(u32) -> Self",
    ];
    let current = [
        "pub enum a::Closed",
        "pub a::Closed::More",
        "pub fn a::Closed::more(&self)",
        "#[non_exhaustive] pub enum a::Open",
        "pub a::Open::More",
        "pub fn a::Open::new(u64) -> Self",
    ];
    let api = |lines: &[&str]| lines.iter().map(ToString::to_string).collect();
    assert_eq!(
        breaks(&api(&released), &api(&current)),
        [
            "- pub fn a::Open::new(u32) -> Self",
            "+ pub a::Closed::More"
        ]
    );
}
