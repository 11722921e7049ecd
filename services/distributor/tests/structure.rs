//! The shape of `logic`, which the compiler does not enforce: a module may import its siblings.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// Each part's module, and the type that has its state.
const PARTS: [(&str, &str); 7] = [
    ("jobs", "Jobs"),
    ("journal", "Journal"),
    ("numbering", "Numbering"),
    ("cluster", "Cluster"),
    ("scheduler", "Scheduler"),
    ("estimator", "Estimator"),
    ("accounting", "Accounting"),
];
/// What knows several parts, and so would let one reach another.
const ABOVE_THE_PARTS: [&str; 3] = ["Distributor", "reactor", "views"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file under `path`, without its comments.
fn code(path: PathBuf) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|e| code(e.unwrap().path())).collect();
    }
    let text = fs::read_to_string(&path).unwrap();
    let lines = text.lines().filter(|line| !line.trim().starts_with("//"));
    vec![(path, lines.collect::<Vec<_>>().join("\n"))]
}

/// The words of its `use` declarations, and those on either side of any other `::`.
fn names_in_paths(code: &str) -> Vec<&str> {
    let is_between_words = |c: char| !c.is_alphanumeric() && c != '_';
    let imports = code.split("use ").skip(1);
    let imports = imports.filter_map(|rest| rest.split(';').next());
    let mut names: Vec<_> = imports.flat_map(|i| i.split(is_between_words)).collect();
    for (at, _) in code.match_indices("::") {
        names.extend(code[..at].rsplit(is_between_words).next());
        names.extend(code[at..].split(is_between_words).nth(2).filter(|word| {
            // A function may share a part's name.
            word.starts_with(char::is_uppercase)
        }));
    }
    names
}

#[test]
fn no_part_imports_another_and_the_model_imports_none() {
    let modules = PARTS.iter().map(|(module, _)| *module).chain(["model"]);
    for module in modules {
        let others = PARTS.iter().filter(|(other, _)| *other != module);
        let foreign: Vec<_> = others.flat_map(|(other, name)| [*other, *name]).collect();
        for (path, code) in code(source().join("logic").join(module)) {
            // That one is an end of a link.
            for name in names_in_paths(&code.replace("End::Distributor", "")) {
                let is_foreign = foreign.contains(&name) || ABOVE_THE_PARTS.contains(&name);
                assert!(!is_foreign, "{} uses {name}", path.display());
            }
        }
    }
}

#[test]
fn the_distributor_has_one_impl() {
    let files = code(source()).into_iter();
    let with_impl = files.filter(|(_, code)| code.contains("impl Distributor"));
    let paths: Vec<_> = with_impl.map(|(path, _)| path).collect();
    assert_eq!(paths, [source().join("logic/mod.rs")]);
}
