//! Which of a job's files a path stands for, and where they go.
//!
//! A path is a pattern if it has a `*` or a `?`. Brackets alone make none, since real names have them.

use glob::MatchOptions;

/// In `inputs`, a file of this name only makes its folder exist. An agent of the first release makes
/// the file too, which is the nearest that it can come.
pub const FOLDER_MARK: &str = ".plimsoll-folder";

/// As in a shell.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};
/// The part that stands for any number of folders.
const ANY_DEPTH: &str = "**";

pub fn is_pattern(path: &str) -> bool {
    path.contains(['*', '?'])
}

/// The pattern that matches only this text.
pub fn escape(text: &str) -> String {
    glob::Pattern::escape(text)
}

/// The text that [`escape`] made this of, if any.
fn unescape(part: &str) -> Option<String> {
    let plain = |text: String, c: &str| text.replace(&format!("[{c}]"), c);
    let text = ["*", "?", "]", "["].into_iter().fold(part.into(), plain);
    (escape(&text) == part).then_some(text)
}

/// What is left of `path` within `folder`: nothing, if it is that folder. The top folder is "".
pub fn within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(folder)? {
        rest if rest.is_empty() || folder.is_empty() || folder == "/" => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// Either may be empty.
pub fn join(folder: &str, rest: &str) -> String {
    match folder.is_empty() || rest.is_empty() || folder.ends_with('/') {
        true => [folder, rest].concat(),
        false => [folder, rest].join("/"),
    }
}

/// A path or a pattern. A folder that it matches brings all that is in it.
#[derive(Debug)]
pub struct Selector {
    /// The start that has no wildcard, which is all of a plain path.
    base: String,
    /// Matched one by one, so that no pattern can take long.
    parts: Vec<glob::Pattern>,
}

impl Selector {
    /// A name that `exists` is never a pattern. Nor is one that cannot be read as such.
    pub fn new(path: &str, exists: bool) -> Self {
        let pattern = (!exists && is_pattern(path)).then(|| Self::pattern(path));
        pattern.flatten().unwrap_or_else(|| Self {
            base: path.into(),
            parts: Vec::new(),
        })
    }

    /// For a choice among these paths.
    pub fn among<'a>(path: &str, mut all: impl Iterator<Item = &'a str>) -> Self {
        Self::new(path, all.any(|name| within(path, name).is_some()))
    }

    fn pattern(path: &str) -> Option<Self> {
        let fixed = Vec::from_iter(path.split('/').map_while(unescape));
        let parts = path.split('/').skip(fixed.len()).map(glob::Pattern::new);
        Some(Self {
            parts: parts.collect::<Result<_, _>>().ok()?,
            base: match fixed == [""] {
                true => "/".into(),
                false => fixed.join("/"),
            },
        })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// What follows the base.
    pub fn wildcards(&self) -> String {
        Vec::from_iter(self.parts.iter().map(glob::Pattern::as_str)).join("/")
    }

    pub fn is_plain(&self) -> bool {
        self.parts.is_empty()
    }

    /// Whether it matches `path` or a folder that `path` is in. `None` if something deeper still may.
    fn judge(&self, path: &str) -> Option<bool> {
        let Some(rest) = within(&self.base, path) else {
            return Some(false);
        };
        let is_any_depth = |at: usize| self.parts[at].as_str() == ANY_DEPTH;
        // Each number of its parts that can have matched so far.
        let mut reached = vec![false; self.parts.len() + 1];
        reached[0] = true;
        for name in rest.split('/').filter(|name| !name.is_empty()) {
            if reached[self.parts.len()] {
                break;
            }
            let mut next = vec![false; reached.len()];
            for (at, part) in self.parts.iter().enumerate() {
                if reached[at] && is_any_depth(at) {
                    reached[at + 1] = true;
                    next[at] |= !name.starts_with('.');
                    next[at + 1] |= !name.starts_with('.');
                } else if reached[at] {
                    next[at + 1] |= part.matches_with(name, OPTIONS);
                }
            }
            reached = next;
        }
        let matches = reached[self.parts.len()];
        (matches || !reached.contains(&true)).then_some(matches)
    }

    pub fn covers(&self, path: &str) -> bool {
        self.judge(path) == Some(true)
    }

    /// The files and folders that it matches, in the order of `list`, which gives a folder's entries.
    pub fn search<E>(
        &self,
        mut list: impl FnMut(&str) -> Result<Vec<String>, E>,
    ) -> Result<Vec<String>, E> {
        let (mut found, mut waiting) = (Vec::new(), vec![self.base.clone()]);
        while let Some(path) = waiting.pop() {
            match self.judge(&path) {
                Some(true) => found.push(path),
                Some(false) => {}
                None => waiting.extend(list(&path)?.iter().rev().map(|name| join(&path, name))),
            }
        }
        Ok(found)
    }

    /// Where `path` goes, if it is chosen for the input `name`. That takes the place of the base,
    /// unless it ends in the same wildcards.
    pub fn place(&self, name: &str, path: &str) -> Option<String> {
        let rest = within(&self.base, path).filter(|_| self.covers(path))?;
        let named = Self::new(name, self.is_plain());
        let is_alike = named.parts == self.parts;
        Some(join(if is_alike { &named.base } else { name }, rest))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILES: [&str; 8] = [
        ".hidden.txt",
        "a.txt",
        "a[1].txt",
        "b?",
        "bb",
        "idx/a.txt",
        "idx/deep/.b",
        "idx2",
    ];

    #[test]
    fn a_path_brings_a_file_a_folder_or_what_a_pattern_matches() {
        for (name, path, expected) in [
            ("x", "a.txt", "x"),
            ("x", "idx", "x/a.txt x/deep/.b"),
            ("*.txt", "*.txt", "a.txt a[1].txt"),
            ("x", "idx/*", "x/a.txt x/deep/.b"),
            ("idx/*.txt", "idx/*.txt", "idx/a.txt"),
            ("*.txt", "idx/*.txt", "a.txt"),
            ("x", "**/a.txt", "x/a.txt x/idx/a.txt"),
            ("x", "[h-j]d?", "x/idx/a.txt x/idx/deep/.b"),
            ("x", ".*", "x/.hidden.txt"),
            ("x", "a[1].txt", "x"),
            ("x", "b?", "x"),
            ("x", "b[?]", "x"),
            ("x", "[ab].txt", ""),
            ("x", "a***", ""),
        ] {
            let selector = Selector::among(path, FILES.into_iter());
            let placed = FILES.iter().filter_map(|file| selector.place(name, file));
            assert_eq!(Vec::from_iter(placed).join(" "), expected, "{name}={path}");
        }
    }

    #[test]
    fn a_search_enters_only_folders_that_can_hold_a_match() {
        let mut entered = Vec::new();
        let found = Selector::new("/top/a*/*.txt", false).search(|folder| {
            entered.push(folder.to_owned());
            Ok::<_, ()>(vec!["a".into(), "b.txt".into()])
        });
        assert_eq!(found.unwrap(), ["/top/a/b.txt"]);
        assert_eq!(entered, ["/top", "/top/a"]);
    }

    proptest! {
        #[test]
        fn escaped_text_stands_only_for_itself(text in "[a*?!\\[\\]]{0,6}\\*") {
            let selector = Selector::new(&escape(&text), false);
            prop_assert!(selector.is_plain());
            prop_assert_eq!(selector.base(), text);
        }
    }
}
