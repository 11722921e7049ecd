//! Finds an attempt's account, and fills its folder, before it starts.

use std::{
    fs::{self, DirBuilder},
    io::{self, ErrorKind, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    sync::Arc,
};

use plimsoll_protocol::check_file_name;
use plimsoll_wire::{Assignment, AttemptId, ContentId, Launch, paths::Selector};

use super::{
    Site, blocking,
    bundles::links::{self, Linked},
    cache::{Hold, Key},
    checkpoint,
    download::{Failure, Source},
    folder::Folder,
    gather::Gatherer,
};
use crate::{
    accounts::Account,
    folder::PASSABLE,
    logic::{End, Exit},
    user::User,
    warden::Places,
};

/// How much of a script is searched for a `mkdir`.
const SCRIPT_BYTES: u64 = 64 << 10;

/// What an attempt has got for its start.
#[derive(Default)]
pub(super) struct Brought {
    pub user: Account,
    /// Its inputs.
    pub files: Vec<PathBuf>,
    /// Its own copies of files, which may serve another attempt afterwards.
    pub copies: Vec<(PathBuf, ContentId)>,
    /// To the entries of its bundle.
    pub links: Vec<PathBuf>,
    _bundle: Option<Hold>,
}

struct Inputs<'a> {
    site: &'a Site,
    attempt: AttemptId,
    gatherer: Gatherer<'a>,
    /// What is being fetched, for a message.
    current: String,
    checkpoint_bytes: u64,
    brought: Brought,
}

/// The folder stays the agent's until it is complete, so no job can put a link in the way.
pub(super) async fn fetch(
    site: &Site,
    places: &Places,
    assignment: &Arc<Assignment>,
    stop: impl Future,
) -> Result<Brought, Box<Exit>> {
    let bundle = (assignment.launch.unpacked).map(|id| site.cache.hold(Key::Bundle(id), None));
    let mut stop = std::pin::pin!(stop);
    let user = tokio::select! {
        user = site.account(assignment) => user.map_err(|why| Exit::of(why.end("an account")))?,
        _ = &mut stop => return Err(Exit::of(End::Stopped).into()),
    };
    if !assignment.launch.fills_folder() {
        return Ok(Brought {
            user,
            ..Brought::default()
        });
    }
    let (folder, job) = (places.work(assignment.attempt), assignment.clone());
    let made = blocking(move || Ok((make_folder(&folder, &job.launch, bundle.as_ref())?, bundle)));
    let (made, bundle) = (made.await).map_err(|why: Failure| Exit::of(why.end("the folder")))?;
    let (attempt, launch) = (assignment.attempt, &assignment.launch);
    let gatherer = Gatherer::new(
        site,
        (attempt, user.as_ref().map(|user| user.uid)),
        (places.work(attempt), places.staging(attempt)),
        &made.links,
        restored(launch),
    );
    let mut inputs = Inputs {
        site,
        attempt,
        gatherer,
        current: String::new(),
        checkpoint_bytes: 0,
        brought: Brought {
            user,
            links: made.links,
            _bundle: bundle,
            ..Brought::default()
        },
    };
    let filled = tokio::select! {
        filled = inputs.bring_all(places, assignment, made.folders) => Some(filled),
        _ = stop => None,
    };
    inputs.gatherer.finish().await;
    let Err(failure) = filled.ok_or_else(|| Exit::of(End::Stopped))? else {
        return Ok(inputs.brought);
    };
    let mut exit = Exit::of(failure.end(&inputs.current));
    exit.used.disk = inputs.gatherer.bytes() + inputs.checkpoint_bytes;
    Err(exit.into())
}

/// The path of its checkpoint, if one is stored.
fn restored(launch: &Launch) -> Option<&String> {
    launch.restore.as_ref().and(launch.checkpoint.as_ref())
}

/// With the links to its bundle, and the folder that its checkpoint goes in.
fn make_folder(folder: &Path, launch: &Launch, bundle: Option<&Hold>) -> Result<Linked, Failure> {
    if let Some(above) = folder.parent() {
        fs::create_dir_all(above)?;
        if launch.warm.is_some() {
            // A worker comes to this folder by its path, whatever the agent's umask.
            fs::set_permissions(above, fs::Permissions::from_mode(PASSABLE))?;
        }
    }
    DirBuilder::new().mode(0o700).create(folder)?;
    let own = launch.inputs.keys().chain(&launch.outputs);
    let own = Vec::from_iter(own.chain(&launch.checkpoint).map(Into::into));
    let mut made = match bundle {
        // It has just been cleaned away. The job is tried again, as after a full disk.
        Some(bundle) if !bundle.is_there() => Err(ErrorKind::StorageFull.into()),
        Some(bundle) => links::make(&bundle.path(), folder, &own),
        None => Ok(Linked::default()),
    }?;
    if let Some(name) = restored(launch) {
        check_file_name(name).map_err(Failure::because)?;
        let path = folder.join(name);
        let within = path
            .ancestors()
            .skip(1)
            .take_while(|above| *above != folder);
        made.folders.extend(within.map(Path::to_owned));
    }
    made.folders.iter().try_for_each(fs::create_dir_all)?;
    made.folders.insert(0, folder.into());
    Ok(made)
}

impl Inputs<'_> {
    /// Then gives them to the job's user, and the folders that were `made`, the first of those last.
    async fn bring_all(
        &mut self,
        places: &Places,
        job: &Arc<Assignment>,
        mut made: Vec<PathBuf>,
    ) -> Result<(), Failure> {
        let launch = &job.launch;
        for (name, source) in &launch.inputs {
            self.current = format!("the input {name:?}");
            self.gatherer.input(name, source).await?;
        }
        if let Some(source) = &launch.stdin_file {
            self.current = "stdin".into();
            made.push(places.stdin(self.attempt));
            self.gatherer
                .bring(source, places.stdin(self.attempt), 0o600)
                .await?;
        }
        if let Some((name, object)) = launch.checkpoint.as_ref().zip(launch.restore.as_ref()) {
            self.current = format!("the checkpoint {name:?}");
            let source = Source {
                line: &self.site.line,
                attempt: self.attempt,
                name: object,
            };
            let paths = (
                places.staging(self.attempt),
                places.work(self.attempt).join(name),
            );
            checkpoint::restore(
                source,
                paths,
                self.brought.user.clone(),
                &mut self.checkpoint_bytes,
            )
            .await?;
        }
        let placed = self.gatherer.finish().await;
        made.extend(
            placed
                .folders
                .into_iter()
                .chain(placed.files.iter().cloned()),
        );
        (self.brought.files, self.brought.copies) = (placed.files, placed.copies);
        if launch.outputs.iter().any(|name| name.contains('/')) {
            let (folder, job) = (places.work(self.attempt), job.clone());
            made.extend(blocking(move || make_output_folders(&folder, &job.launch)).await);
        }
        if let Some(&User { uid, gid, .. }) = self.brought.user.as_deref() {
            self.current = "the folder".into();
            let give = move |path| lchown(path, Some(uid), Some(gid));
            blocking(move || made.into_iter().rev().try_for_each(give)).await?;
        }
        Ok(())
    }
}

/// Makes the folders that outputs go in, and returns the new ones. One that cannot be made is the
/// job's business.
fn make_output_folders(folder: &Path, launch: &Launch) -> Vec<PathBuf> {
    let parent_of = |output: &String| {
        check_file_name(output).ok()?;
        let selector = Selector::new(output, false);
        let base = Path::new(selector.base());
        let parent = base.ancestors().nth(selector.is_plain().into())?;
        Some(parent.to_owned()).filter(|parent| !folder.join(parent).exists())
    };
    let parents = Vec::from_iter(launch.outputs.iter().filter_map(parent_of));
    if parents.is_empty() {
        return Vec::new();
    }
    let (text, mut made) = (program_text(folder, launch), Vec::new());
    for parent in parents {
        let mut path = folder.to_owned();
        for part in parent
            .iter()
            .take_while(|part| !makes(&text, &part.to_string_lossy()))
        {
            path.push(part);
            if fs::create_dir(&path).is_ok() {
                made.push(path.clone());
            } else if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                break;
            }
        }
    }
    made
}

/// The job's command, and the start of each of its inputs that the command names.
fn program_text(folder: &Path, launch: &Launch) -> String {
    let (path, owner) = (folder.to_owned(), None);
    let (folder, command) = (Folder { path, owner }, launch.command.words().join(" "));
    let mut text = command.clone().into_bytes();
    for name in launch.inputs.keys().filter(|name| command.contains(*name)) {
        text.push(b'\n');
        let opened = folder.open(name);
        let _: io::Result<_> = opened.and_then(|it| it.0.take(SCRIPT_BYTES).read_to_end(&mut text));
    }
    String::from_utf8_lossy(&text).into()
}

/// Whether a program seems to make a folder itself, and so would go wrong if it were there already.
/// Such jobs ran on the first release, which made no folder.
fn makes(text: &str, folder: &str) -> bool {
    let stands_alone = |(at, _)| {
        !text[at + folder.len()..]
            .trim_start_matches('/')
            .starts_with(|c: char| c.is_alphanumeric() || "*{".contains(c))
    };
    let may_be_in_a_variable = text.contains("dirname")
        || text.contains("%/")
        || text.match_indices(folder).any(stands_alone);
    let copies_to_it = |statement: &str| {
        let mut words = statement.split_whitespace();
        words
            .next_back()
            .is_some_and(|last| last.trim_start_matches("./") == folder)
            && words.any(|word| ["cp", "mv", "ln"].contains(&word))
    };
    text.split(['\n', ';', '&', '|']).any(|statement| {
        match statement.split_once("mkdir ").map(|(_, rest)| rest) {
            Some(rest) if rest.starts_with("-p") => false,
            Some(rest) => {
                may_be_in_a_variable && rest.contains(['$', '`', '{']) || rest.contains(folder)
            }
            None => {
                ["mkdir(", "makedirs(", "copytree("]
                    .iter()
                    .any(|call| statement.contains(call))
                    || copies_to_it(statement)
            }
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_folder_is_left_to_a_program_that_would_make_it() {
        for (program, expected) in [
            ("sort in > out/a", false),
            ("mkdir tmp && sort in > out/a", false),
            ("mkdir -p out; sort in > out/a", false),
            ("set -e; mkdir tmp ./out/", true),
            ("D=out\nmkdir \"$D\"", true),
            ("D=tmp; mkdir $D; sort in > out/a", false),
            ("F=out/a; mkdir $(dirname $F)", true),
            ("make && cp -r build ./out", true),
            ("cp a out/", false),
            ("python3 -c import os; os.mkdir(folder)", true),
        ] {
            assert_eq!(super::makes(program, "out"), expected, "{program}");
        }
    }
}
