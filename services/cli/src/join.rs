//! Tokens: `--join` uses one, and `login` remembers one.

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, IsTerminal, Read},
    os::unix::process::CommandExt,
    path::PathBuf,
    process,
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use plimsoll_bus::{Bus, Error, Role, Secret, Settings, Token};
use plimsoll_protocol::Namespace;

use crate::{context, folders, nats_config::Holder, secrets, show};

pub(crate) const VARIABLE: &str = "PLIMSOLL_JOIN";
/// Far more than any token, so that a wrong file on stdin is not read to its end.
const LONGEST_TOKEN: u64 = 64 << 10;

#[derive(Debug, clap::Args)]
#[command(about = None, next_help_heading = "Connection")]
#[group(id = "joining")]
pub(crate) struct Flags {
    /// A token of `plimsoll invite`, in place of all other connection flags [default: the one that
    /// `plimsoll login` remembered]
    #[arg(long, global = true, env = VARIABLE, hide_env_values = true, value_name = "TOKEN")]
    join: Option<Secret>,
}

impl Flags {
    /// Compose and systemd pass an unset variable on as an empty one.
    pub(crate) fn given(&self) -> Option<&str> {
        let text = self.join.as_ref().map(Secret::expose);
        text.filter(|text| !text.trim().is_empty())
    }

    /// Starts this program anew with the token in its variable: every user of a machine, and every
    /// job on it, can see a process's arguments. If that fails, this process goes on as it is.
    pub(crate) fn move_out_of_sight(&self) {
        let (Some(token), Ok(program)) = (self.given(), env::current_exe()) else {
            return;
        };
        let mut words: Vec<_> = env::args_os().collect();
        let spellings = [
            vec!["--join".into(), token.into()],
            vec![format!("--join={token}")],
        ];
        let found = (1..words.len()).find_map(|at| {
            let spelled = spellings.iter().map(|s| s.iter().map(OsString::from));
            let mut spelled = spelled.map(Vec::from_iter);
            (spelled.find(|s| words[at..].starts_with(s))).map(|s| at..at + s.len())
        });
        if let Some(flag) = found {
            words.drain(flag);
            let mut again = process::Command::new(program);
            let _ = (again.arg0(&words[0]).args(&words[1..]).env(VARIABLE, token)).exec();
        }
    }

    /// Chooses the cluster: by a given token; else by given flags; else by the remembered token, if
    /// the command `may_recall` it; else by the selected context.
    pub(crate) fn settle(
        &self,
        flags: Settings,
        context: &context::Flags,
        may_recall: bool,
    ) -> Result<Settings> {
        let has_server = flags.server.iter().any(|urls| !urls.expose().is_empty());
        let is_explicit = has_server || context::has_login(&flags) || context.is_given();
        let joined = match (self.given(), remembered()) {
            (Some(text), _) => join(text).context("cannot use --join or PLIMSOLL_JOIN")?,
            (None, Some(path)) if may_recall && !is_explicit => {
                let read = fs::read(&path).map_err(Into::into);
                let joined = read.and_then(|bytes| join(&UTF_8.decode(&bytes).0));
                joined.with_context(|| {
                    format!(
                        "cannot use {} (see `plimsoll login --help`)",
                        path.display()
                    )
                })?
            }
            _ => {
                let is_ours = |token: &Secret| token.expose().trim().starts_with("plimsoll1_");
                ensure!(
                    !flags.token.as_ref().is_some_and(is_ours),
                    "a token of `plimsoll invite` goes in --join or PLIMSOLL_JOIN, not in --token \
                     or NATS_TOKEN"
                );
                return context.complete(flags);
            }
        };
        let (own, given) = (&joined.namespace, &flags.namespace);
        ensure!(
            given == own || *given == Namespace::default(),
            "the token is for the namespace {own}, not {given}: leave out --namespace and \
             PLIMSOLL_NAMESPACE, or name another cluster with --server"
        );
        Ok(joined)
    }
}

fn join(text: &str) -> Result<Settings> {
    Ok(Settings::join(text.parse()?)?)
}

fn place() -> Option<PathBuf> {
    Some(folders::config()?.join("plimsoll/login"))
}

/// The file of the remembered token, if there is one.
pub(crate) fn remembered() -> Option<PathBuf> {
    place().filter(|path| path.exists())
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Later commands use it, unless they are given a token, a server, a login or a context. It is kept \
in ~/.config/plimsoll/login.

Example:
  plimsoll login < token")]
pub(crate) struct Args {
    /// A token of `plimsoll invite` [default: that of --join, or else stdin]
    #[arg(id = "remember", value_name = "TOKEN")]
    token: Option<Secret>,
    /// Forget the remembered token
    #[arg(long, conflicts_with = "remember")]
    forget: bool,
}

pub(crate) async fn login(flags: &Flags, args: Args) -> Result<()> {
    let path = place().context("HOME is not set")?;
    if args.forget {
        match fs::remove_file(&path) {
            Ok(()) => show::remark("the token is forgotten"),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                show::remark("no token was remembered");
            }
            Err(cause) => bail!("cannot remove {}: {cause}", path.display()),
        }
        return Ok(());
    }
    let text = match args.token.as_ref().map(Secret::expose).or(flags.given()) {
        Some(text) => text.into(),
        None => read_stdin().context("cannot read stdin")?,
    };
    ensure!(
        !text.trim().is_empty(),
        "no token was given: give one of `plimsoll invite`, as an argument or on stdin"
    );
    let token: Token = text.parse()?;
    let settings = Settings::join(token.clone())?;
    if let Some(Holder::Node(node)) = Holder::of(&settings) {
        bail!(
            "the token is for the node {node}, so only for `plimsoll agent --join`: a person needs \
             one of `plimsoll invite user NAME`"
        );
    }
    // A token that is known not to work must not replace one that does.
    match Bus::connect(&settings, Role::Client).await {
        Ok(_) => {}
        Err(Error::Unreachable { cause, .. }) => {
            show::remark(format!("the server cannot be reached just now: {cause}"));
        }
        Err(error) => return Err(error.into()),
    }
    secrets::create_folder(path.parent().expect("it is in a folder"))?;
    secrets::write(&path, &(token.encode() + "\n"))?;
    let who = Holder::of(&settings).map_or(show::plain(&token.user), |holder| holder.title());
    show::remark(format!(
        "commands now go to {} as {who}; `plimsoll login --forget` undoes this",
        settings.address()
    ));
    Ok(())
}

fn read_stdin() -> io::Result<String> {
    if !io::stdin().is_terminal() {
        let mut bytes = Vec::new();
        io::stdin().take(LONGEST_TOKEN).read_to_end(&mut bytes)?;
        return Ok(UTF_8.decode(&bytes).0.into());
    }
    show::remark("paste the token, and press Enter");
    // It may come in several lines. An empty one ends a token that is not whole.
    let mut text = String::new();
    while text.parse::<Token>().is_err() && io::stdin().read_line(&mut text)? > "\n".len() {}
    Ok(text)
}
