//! What a job's `outputs` stand for in its folder, and which of them must share an archive.

use std::{
    cmp::Reverse,
    collections::HashSet,
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use plimsoll_protocol::{MAX_FILE_NAMES_BYTES, MAX_FILES, OUTPUT_ARCHIVE, check_file_name};
use plimsoll_wire::{
    depot::MAX_ENTRIES,
    paths::{Selector, join},
};
use rustix::fs::Dir;

use super::folder::Folder;

/// A file, or a folder with nothing in it.
#[derive(Debug)]
pub(super) struct Item {
    pub name: String,
    /// Where it is within the job's folder, by a path without links.
    pub real: PathBuf,
    pub is_folder: bool,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    /// Those that `finished` lists.
    pub listed: Vec<Item>,
    pub packed: Vec<Item>,
    /// The first output that was not written.
    pub missing: Option<String>,
    /// The first thing that was wrong with the others.
    pub fault: Option<String>,
}

struct Search<'a> {
    folder: &'a Folder,
    /// The job's folder, by a path without links.
    top: PathBuf,
    /// The links to its bundle, which no pattern matches.
    not_its_own: &'a [PathBuf],
    seen: HashSet<String>,
    entries: u64,
    found: Found,
}

pub(super) fn explain(name: &str, cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::NotFound => format!("it did not write the output {name:?}"),
        _ => format!("cannot keep the output {name:?}: {cause}"),
    }
}

pub(super) fn find(folder: &Folder, outputs: &[String], not_its_own: &[PathBuf]) -> Found {
    let mut search = Search {
        folder,
        top: folder.path.canonicalize().unwrap_or(folder.path.clone()),
        not_its_own,
        seen: HashSet::new(),
        entries: 0,
        found: Found::default(),
    };
    let groups = Vec::from_iter(outputs.iter().map(|output| search.output(output)));
    if search.entries > MAX_ENTRIES {
        let limit = format!("over {MAX_ENTRIES} files and folders");
        return Found {
            fault: Some(format!("its outputs are {limit}: pack them in an archive")),
            ..Found::default()
        };
    }
    (search.found.listed, search.found.packed) = divide(groups);
    search.found
}

/// Packs the outputs that have the most files, each as a whole, until `finished` can list the rest.
fn divide(mut groups: Vec<Vec<Item>>) -> (Vec<Item>, Vec<Item>) {
    let mut order = Vec::from_iter(0..groups.len());
    order.sort_by_key(|at| Reverse(groups[*at].len()));
    let mut packed = Vec::new();
    for at in order {
        let fits = |is_folder: bool| {
            let items = groups.iter().flatten();
            let names = items
                .filter(|it| it.is_folder == is_folder)
                .map(|it| &*it.name);
            let archive = (!packed.is_empty()).then_some(OUTPUT_ARCHIVE);
            let add = |(count, bytes), name: &str| (count + 1, bytes + name.len());
            let (count, bytes) = names.chain(archive).fold((0, 0), add);
            count <= MAX_FILES && bytes <= MAX_FILE_NAMES_BYTES
        };
        let takes_the_name = groups.iter().flatten().any(|it| it.name == OUTPUT_ARCHIVE);
        if fits(false) && fits(true) && !takes_the_name {
            break;
        }
        packed.append(&mut groups[at]);
    }
    (groups.into_iter().flatten().collect(), packed)
}

impl Search<'_> {
    fn output(&mut self, output: &str) -> Vec<Item> {
        let exists = fs::symlink_metadata(self.folder.path.join(output)).is_ok();
        let selector = Selector::new(output, exists);
        let Ok(mut names) = selector.search(|name| {
            // What cannot be entered has no match. As in a shell, `**` goes through no link.
            let is_direct = |real: &PathBuf| real == name || !output.contains("**");
            let opened = self.open(name).ok().filter(|(real, ..)| is_direct(real));
            let listed = opened.and_then(|(_, file, _)| self.list(file).ok());
            Ok::<_, std::convert::Infallible>(listed.unwrap_or_default())
        });
        if !selector.is_plain() {
            names.retain(|name| !self.not_its_own.contains(&self.folder.path.join(name)));
        }
        let (mut items, mut is_written) = (Vec::new(), false);
        for name in names {
            is_written |= self.add(name, &mut Vec::new(), &mut items);
        }
        if !is_written {
            let missing = explain(output, &ErrorKind::NotFound.into());
            self.found.missing.get_or_insert(missing);
        }
        items
    }

    /// Follows links only to find a path without any, which [`Folder`] then checks as it opens it.
    fn open(&self, name: &str) -> io::Result<(PathBuf, File, bool)> {
        if !name.is_empty() {
            check_file_name(name).map_err(|why| io::Error::other(format!("its name {why}")))?;
        }
        let (real, (file, found)) = match self.folder.descend(Path::new(name)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                let target = self.top.join(name).canonicalize();
                let target = target.map_err(|why| match why.kind() {
                    ErrorKind::PermissionDenied => cause,
                    _ => ErrorKind::NotFound.into(),
                })?;
                let leaves = "it is, or lies behind, a symbolic link that leaves the job's folder";
                let real = target
                    .strip_prefix(&self.top)
                    .or(Err(io::Error::other(leaves)))?;
                (real.to_owned(), self.folder.descend(real)?)
            }
            opened => (name.into(), opened?),
        };
        Ok((real, file, found.is_dir()))
    }

    /// The names in a folder, in order.
    fn list(&mut self, folder: File) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::new(folder)? {
            match entry?.file_name().to_str() {
                _ if self.entries > MAX_ENTRIES => return Ok(Vec::new()),
                Ok("." | "..") => continue,
                Ok(name) => names.push(name.to_owned()),
                Err(_) => return Err(io::Error::other("a name in it is not UTF-8")),
            }
            self.entries += 1;
        }
        names.sort();
        Ok(names)
    }

    /// Returns whether anything has that name. A link is left out if it leads nowhere, or to one of
    /// the folders that have been `entered` on the way to it.
    fn add(&mut self, name: String, entered: &mut Vec<PathBuf>, items: &mut Vec<Item>) -> bool {
        if self.seen.contains(&name) {
            return true;
        }
        let opened = self.open(&name).and_then(|(real, file, is_folder)| {
            if entered.iter().any(|above| above.starts_with(&real)) {
                return Err(ErrorKind::NotFound.into());
            }
            Ok((real, is_folder.then(|| self.list(file)).transpose()?))
        });
        let (real, inside) = match opened {
            Ok(opened) => opened,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return false,
            Err(cause) => {
                self.found.fault.get_or_insert(explain(&name, &cause));
                return true;
            }
        };
        let mut is_leaf = true;
        entered.push(real.clone());
        for entry in inside.iter().flatten() {
            is_leaf &= !self.add(join(&name, entry), entered, items);
        }
        entered.pop();
        self.seen.insert(name.clone());
        if is_leaf {
            let is_folder = inside.is_some();
            items.push(Item {
                name,
                real,
                is_folder,
            });
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use rustix::fs::{CWD, Mode};

    use super::*;

    /// The names, with a `/` after a folder's, and then what was wrong.
    fn outcome(folder: &Folder, outputs: &[&str]) -> String {
        let outputs = Vec::from_iter(outputs.iter().map(|name| name.to_string()));
        let found = find(folder, &outputs, &[folder.path.join("bundled.txt")]);
        let name = |it: &Item| it.name.clone() + if it.is_folder { "/" } else { "" };
        let packed = (!found.packed.is_empty()).then(|| format!("+{}", found.packed.len()));
        let words = found.listed.iter().map(name).chain(packed);
        Vec::from_iter(words.chain(found.fault.or(found.missing))).join(" ")
    }

    fn job(root: &Path, files: &[&str], links: &[(&str, &str)]) -> Folder {
        let path = root.join("job");
        for name in files {
            fs::create_dir_all(path.join(name).parent().unwrap()).unwrap();
            fs::write(path.join(name), name).unwrap();
        }
        for (name, target) in links {
            symlink(target, path.join(name)).unwrap();
        }
        Folder { path, owner: None }
    }

    #[test]
    fn only_what_is_really_in_the_folder_is_found() {
        let root = tempfile::tempdir().unwrap();
        let files = ["sub/b", "sub/deep/a", "../outside"];
        let mut folder = job(root.path(), &files, &[("link", "../outside"), ("up", "..")]);
        rustix::fs::mkfifoat(CWD, folder.path.join("pipe"), Mode::RWXU).unwrap();
        assert_eq!(outcome(&folder, &["sub"]), "sub/b sub/deep/a");
        let fails = |folder: &Folder, name: &str, fault: &str| {
            let found = find(folder, &[name.into()], &[]);
            let said = found.fault.or(found.missing).unwrap();
            assert!(found.listed.is_empty() && said.contains(fault), "{said}");
        };
        fails(&folder, "link", "symbolic link");
        fails(&folder, "up/outside", "symbolic link");
        fails(&folder, "up/out*", "did not write");
        fails(&folder, "../outside", "would leave");
        fails(&folder, "pipe", "neither a file nor a folder");
        fails(&folder, "sub/b/c", "did not write");
        folder.owner = Some(rustix::process::geteuid().as_raw() + 1);
        fails(&folder, "sub/b", "another user");
        (folder.path, folder.owner) = (folder.path.join("up"), None);
        fails(&folder, "outside", "symbolic link");
    }

    #[test]
    fn links_patterns_and_empty_folders_stand_for_what_a_user_sees() {
        let root = tempfile::tempdir().unwrap();
        let absolute = root.path().join("job/a.txt");
        let links = [
            ("out/far", absolute.to_str().unwrap()),
            ("out/data", "../data"),
            ("out/nowhere", "nothing"),
            ("out/up", ".."),
            ("data/back", "../out"),
            ("bundled.txt", "/"),
        ];
        let files = ["a.txt", "b?", "bb", "data/c.txt", "out/v2"];
        let folder = job(root.path(), &files, &links);
        fs::create_dir(folder.path.join("out/empty")).unwrap();
        let all = "out/data/c.txt out/empty/ out/far out/v2";
        assert_eq!(outcome(&folder, &["out"]), all);
        assert_eq!(outcome(&folder, &["*.txt", "a.txt"]), "a.txt");
        assert_eq!(outcome(&folder, &["**/v?"]), "out/v2");
        assert_eq!(outcome(&folder, &["b?"]), "b?");
        assert!(outcome(&folder, &["*.csv"]).starts_with("it did not write"));
    }

    #[test]
    fn only_an_output_with_too_many_files_is_packed() {
        let root = tempfile::tempdir().unwrap();
        let many = Vec::from_iter((0..MAX_FILES).map(|n| format!("many/{n}")));
        let mut files = Vec::from_iter(many.iter().map(String::as_str));
        files.extend(["few/a", OUTPUT_ARCHIVE]);
        let folder = job(root.path(), &files, &[]);
        assert!(!outcome(&folder, &["many"]).contains('+'));
        assert_eq!(outcome(&folder, &["few", "many"]), "few/a +256");
        assert_eq!(outcome(&folder, &[OUTPUT_ARCHIVE]), "+1");
    }
}
