//! The manual's links lead somewhere.

use std::{fs, path::Path};

/// As GitHub names a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    (words.chars().filter(is_kept).collect::<String>()).replace(' ', "-")
}

#[test]
fn every_link_has_its_page_and_heading_and_the_readme_names_every_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let readme = root.join("README.md");
    let docs = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages: Vec<_> = docs
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .collect();
    let mut broken = Vec::new();
    for page in pages.iter().chain([&readme]) {
        let text = fs::read_to_string(page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !(link.contains("://") || target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    let readme = fs::read_to_string(readme).unwrap();
    for name in pages.iter().map(|page| page.file_name().unwrap().display()) {
        assert!(readme.contains(&format!("(docs/{name}")), "{name}");
    }
}
