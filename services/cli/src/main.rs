//! The `plimsoll` binary: the services, and the commands that users type.

mod cluster;
mod connect;
mod context;
mod dev;
mod doctor;
mod jobs;
mod logging;
mod nats_config;
mod schema;
mod secrets;
mod show;
mod signals;

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use plimsoll_bus::Settings;

/// A job balancer: declare nothing, fill the machines, lose no job
#[derive(Parser)]
#[command(name = "plimsoll", version, max_term_width = 100)]
#[command(after_help = "\
To begin, run `plimsoll dev`, and in another terminal:
  plimsoll run -- echo hi
  plimsoll submit --array 1-100 --wait -- factor {}")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connect: Settings,
    #[command(flatten)]
    context: context::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine, NATS included
    Dev(dev::Args),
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
    /// Submit again the jobs of a batch that did not succeed
    Resubmit(jobs::resubmit::Args),
    /// Cancel jobs, by id, batch or kind
    Cancel(jobs::cancel::Args),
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
    /// Serve programs over HTTP, with a dashboard and metrics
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

fn main() -> ExitCode {
    if let Some(code) = plimsoll_agent::warden::run_if_asked() {
        return code;
    }
    let Cli {
        command,
        connect,
        context,
    } = Cli::parse();
    logging::start();
    let failure = match command {
        Command::Run(_) => jobs::outcome::OTHER_FAILURE,
        _ => 1,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(command, connect, context));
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
        ExitCode::from(failure)
    })
}

async fn dispatch(
    command: Command,
    connect: Settings,
    context: context::Flags,
) -> anyhow::Result<ExitCode> {
    let connect = match command {
        Command::Dev(_) | Command::NatsConfig(_) => connect,
        Command::Schema(_) | Command::Completions { .. } | Command::Sim(_) => connect,
        _ => context.complete(connect)?,
    };
    match command {
        Command::Dev(args) => dev::run(connect.namespace, context.name(), args).await?,
        Command::Run(args) => return jobs::run::run(connect, args).await,
        Command::Submit(args) => return jobs::submit::run(connect, args).await,
        Command::Wait(args) => return jobs::wait::run(connect, args).await,
        Command::Job(args) => jobs::job::run(connect, args).await?,
        Command::Logs(args) => jobs::logs::run(connect, args).await?,
        Command::Fetch(args) => return jobs::fetch::run(connect, args).await,
        Command::Jobs(args) => jobs::list::run(connect, args).await?,
        Command::Resubmit(args) => return jobs::resubmit::run(connect, args).await,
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
