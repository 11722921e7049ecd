//! The `plimsoll` binary: the services, and the commands that users type.

mod cluster;
mod connect;
mod context;
mod dev;
mod doctor;
mod folders;
mod help;
mod jobs;
mod join;
mod limit;
mod logging;
mod nats_config;
mod parts;
mod schema;
mod secrets;
mod server;
mod services;
mod show;
mod signals;
mod spreadsheet;

use std::{io, process::ExitCode};

use anyhow::{bail, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};
use plimsoll_bus::Settings;

use crate::nats_config::Holder;

/// A job balancer: declare nothing, fill the machines, lose no job
#[derive(Parser)]
#[command(name = "plimsoll", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    join: join::Flags,
    #[command(flatten)]
    connect: Settings,
    #[command(flatten)]
    context: context::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, NATS included
    Dev(dev::Args),
    /// Run a head node with TLS and logins, for other machines to join
    Server(server::Args),
    /// Print the token with which a node or a person joins the server on this machine
    Invite(server::invite::Args),
    /// Remember a token for later commands
    Login(join::Args),
    /// Run one job, and pass on its output and exit code
    Run(jobs::run::Args),
    /// Queue one job or many, and print their ids
    Submit(jobs::submit::Args),
    /// Wait until jobs have ended
    Wait(jobs::wait::Args),
    /// Show a job's attempts and result, or why it waits
    Job(jobs::job::Args),
    /// Print a job's whole output
    Logs(jobs::logs::Args),
    /// Get the files that jobs have left
    Fetch(jobs::fetch::Args),
    /// List waiting, running and finished jobs
    Jobs(jobs::list::Args),
    /// List the batches, with their counts and the time left
    Batches(jobs::batches::Args),
    /// Change the priority of a batch's waiting jobs, or hold them
    Update(jobs::update::Args),
    /// Submit again the jobs of a batch that did not succeed
    Resubmit(jobs::resubmit::Args),
    /// Cancel jobs, by id, batch or kind
    Cancel(jobs::cancel::Args),
    /// Make the services of a folder live on every gateway
    Deploy(services::deploy::Args),
    /// List the deployed services and their versions, or roll one back
    Services(services::list::Args),
    /// Add, list or revoke the keys of the gateway's callers
    Keys(services::keys::Args),
    /// Watch the nodes, the queue and the latest events
    Top(cluster::top::Args),
    /// List the nodes and their load
    Nodes(cluster::nodes::Args),
    /// List the workers, busy and idle
    Workers(cluster::workers::Args),
    /// Follow what happens to nodes and jobs
    Events(cluster::events::Args),
    /// List what has been learned about each kind of job
    Kinds(cluster::kinds::Args),
    /// List the owners with their shares, or set one's weight and limits
    Owners(cluster::owners::Args),
    /// Add up what owners, kinds or days have used
    Usage(cluster::usage::Args),
    /// Limit how many jobs of a kind run at once, or make a pool of licences
    Cap(cluster::cap::Args),
    /// Start no more jobs on a node
    Drain(cluster::drain::Args),
    /// Print the JSON Schemas of the public messages
    Schema(schema::Args),
    /// Print a script that completes commands in your shell
    #[command(after_help = "Example:\n  source <(plimsoll completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Make this machine a node
    Agent(plimsoll_agent::Args),
    /// Run the service that decides when nodes join, leave or are overloaded
    Monitor(plimsoll_monitor::Args),
    /// Run the service that owns the queue and places jobs
    Distributor(plimsoll_distributor::Args),
    /// Serve programs over HTTP, with a console and metrics
    Gateway(Box<plimsoll_gateway::Args>),
    /// Check NATS, the streams, the leaders and the nodes, and say what to do
    Doctor(doctor::Args),
    /// Write a NATS configuration with a login for each part and each person
    NatsConfig(nats_config::Args),
    /// Run Plimsoll's own logic in virtual time
    Sim(plimsoll_simulator::Args),
}

/// What a shell reports for any program whose reader has gone: 128 plus SIGPIPE.
const CLOSED_PIPE: u8 = 141;
/// `EX_NOPERM`. Starting an agent again with the same token is of no use, and its unit does not.
const REVOKED: u8 = 77;

fn main() -> ExitCode {
    if let Some(code) = plimsoll_agent::warden::run_if_asked() {
        return code;
    }
    let matches = help::shape(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_flag = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
    if is_flag("join") {
        cli.join.move_out_of_sight();
    }
    if is_flag("server") && cli.join.given().is_some() && cli.command.connects() {
        show::remark("--server is ignored, since --join or PLIMSOLL_JOIN names the cluster");
    }
    logging::start();
    let failure = match cli.command {
        Command::Run(_) => jobs::outcome::OTHER_FAILURE,
        _ => 1,
    };
    let is_agent = matches!(cli.command, Command::Agent(_));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A blocked read of stdin or of a hung mount must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::from(CLOSED_PIPE);
        }
        show::remark(format_args!("{error:#}"));
        ExitCode::from(match is_agent && is_revocation(&error) {
            true => REVOKED,
            false => failure,
        })
    })
}

fn is_revocation(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(plimsoll_agent::Error::Bus(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    matches!(cause, Some(plimsoll_bus::Error::Revoked { .. }))
}

impl Command {
    /// Whether the connection flags choose a cluster for it.
    fn connects(&self) -> bool {
        use Command::*;
        let makes_one = matches!(self, Dev(_) | Server(_) | Invite(_) | NatsConfig(_));
        !makes_one && !matches!(self, Login(_) | Schema(_) | Completions { .. } | Sim(_))
    }

    fn is_service(&self) -> bool {
        matches!(self, Self::Monitor(_) | Self::Distributor(_))
    }

    /// Refuses a token that is for another role, and gives an agent the name in its token.
    fn adopt(&mut self, holder: Holder) -> anyhow::Result<()> {
        let (who, is_service) = (holder.title(), self.is_service());
        match (self, holder) {
            (Self::Agent(args), Holder::Node(node)) => {
                let name = args.name.get_or_insert_with(|| node.clone());
                ensure!(*name == node, "the token is for {who}: leave out --name");
            }
            (Self::Doctor(_), _) | (_, Holder::Service) => {}
            (Self::Agent(_), _) => {
                bail!("the token is for {who}: an agent needs one of `plimsoll invite node NAME`")
            }
            _ if is_service => bail!("the token is for {who}: `plimsoll server` runs the services"),
            (_, Holder::Node(_)) => {
                bail!("the token is for {who}: this needs one of `plimsoll invite user NAME`")
            }
            _ => {}
        }
        Ok(())
    }
}

async fn run(mut cli: Cli) -> anyhow::Result<ExitCode> {
    if cli.command.connects() {
        let may_recall = !cli.command.is_service();
        cli.connect = cli.join.settle(cli.connect, &cli.context, may_recall)?;
    }
    let (Some(joined), Some(holder)) = (cli.connect.joined.clone(), Holder::of(&cli.connect))
    else {
        return dispatch(cli).await;
    };
    cli.command.adopt(holder)?;
    let address = cli.connect.address();
    tokio::select! {
        outcome = dispatch(cli) => outcome,
        // An agent's jobs end with it. They are being started elsewhere.
        () = joined.revoked() => Err(plimsoll_bus::Error::Revoked { address }.into()),
    }
}

async fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let connect = cli.connect;
    match cli.command {
        Command::Dev(args) => dev::run(connect.namespace, &cli.join, &cli.context, args).await?,
        Command::Server(args) => server::run(connect.namespace, args).await?,
        Command::Invite(args) => server::invite::run(args).await?,
        Command::Login(args) => join::login(&cli.join, args).await?,
        Command::Run(args) => return jobs::run::run(connect, args).await,
        Command::Submit(args) => return jobs::submit::run(connect, args).await,
        Command::Wait(args) => return jobs::wait::run(connect, args).await,
        Command::Job(args) => jobs::job::run(connect, args).await?,
        Command::Logs(args) => jobs::logs::run(connect, args).await?,
        Command::Fetch(args) => return jobs::fetch::run(connect, args).await,
        Command::Jobs(args) => jobs::list::run(connect, args).await?,
        Command::Batches(args) => jobs::batches::run(connect, args).await?,
        Command::Update(args) => jobs::update::run(connect, args).await?,
        Command::Resubmit(args) => return jobs::resubmit::run(connect, args).await,
        Command::Deploy(args) => services::deploy::run(connect, args).await?,
        Command::Services(args) => services::list::run(connect, args).await?,
        Command::Keys(args) => services::keys::run(connect, args).await?,
        Command::Top(args) => cluster::top::run(connect, args).await?,
        Command::Cap(args) => cluster::cap::run(connect, args).await?,
        Command::Cancel(args) => return jobs::cancel::run(connect, args).await,
        Command::Nodes(args) => cluster::nodes::run(connect, args).await?,
        Command::Workers(args) => cluster::workers::run(connect, args).await?,
        Command::Events(args) => cluster::events::run(connect, args).await?,
        Command::Kinds(args) => cluster::kinds::run(connect, args).await?,
        Command::Owners(args) => cluster::owners::run(connect, args).await?,
        Command::Usage(args) => cluster::usage::run(connect, args).await?,
        Command::Drain(args) => cluster::drain::run(connect, args).await?,
        Command::Schema(args) => schema::run(args)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "plimsoll", &mut script);
            show::line(String::from_utf8_lossy(&script).trim_end())?;
        }
        Command::Doctor(args) => return doctor::run(&connect, args).await,
        Command::NatsConfig(args) => nats_config::run(&connect, args)?,
        Command::Sim(args) => return Ok(plimsoll_simulator::run(args)?),
        Command::Distributor(args) => {
            plimsoll_distributor::run(connect, args, signals::shutdown()?).await?
        }
        Command::Agent(args) => plimsoll_agent::run(connect, args, signals::shutdown()?).await?,
        Command::Gateway(args) => {
            plimsoll_gateway::run(connect.into(), *args, signals::shutdown()?).await?
        }
        Command::Monitor(args) => {
            plimsoll_monitor::run(connect, args, signals::shutdown()?).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
