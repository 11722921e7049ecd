//! `plimsoll cancel`.

use std::process::ExitCode;

use futures_util::{FutureExt, StreamExt, stream};
use plimsoll_bus::Settings;
use plimsoll_client::ErrorKind;
use plimsoll_protocol::{
    FinalState, JobId,
    api::{Cancelled, JobState},
};
use plimsoll_wire::Login;

use super::{input, outcome};
use crate::{connect, nats_config::Holder, show};

/// Each waits for a durable write, and those go best many at a time.
const IN_FLIGHT: usize = 64;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A running job gets SIGTERM, and SIGKILL after its --grace. One that has ended keeps its outcome. \
A user's login cancels only its own jobs.

Examples:
  plimsoll cancel j41 j42
  plimsoll cancel --batch photos
  plimsoll cancel - < ids.txt")]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub(crate) struct Args {
    /// The jobs; `-` reads ids from stdin
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<JobId>,
    /// Every unfinished job of this batch
    #[arg(long, value_name = "NAME", group = "which")]
    batch: Option<String>,
    /// Every unfinished job of this kind
    #[arg(long, group = "which")]
    kind: Option<String>,
    /// Print each job as a line of JSON, or the count
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<ExitCode> {
    let ids = input::ids(args.ids)?;
    let is_user = matches!(Holder::of(&connect), Some(Holder::Person(Login::User(_))));
    let client = connect::client(connect).await?;
    let count = match (&args.batch, &args.kind) {
        (Some(batch), _) => Some(client.cancel_batch(batch).await?),
        (_, Some(kind)) => Some(client.cancel_kind(kind).await?),
        _ => None,
    };
    if let Some(count) = count {
        match args.json {
            true => show::json(&Cancelled::new(count))?,
            false => show::line(format!("cancelled {}", show::count(count, "job")))?,
        }
        if count == 0 {
            show::remark(match is_user {
                true => "none of your unfinished jobs matches, and a user cancels only its own",
                false => "no unfinished job matches: see `plimsoll jobs`",
            });
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut replies = stream::iter(&ids)
        .map(|id| client.cancel(id).map(move |reply| (id, reply)))
        .buffered(IN_FLIGHT);
    let (mut code, mut printed) = (ExitCode::SUCCESS, Ok(()));
    while let Some((id, reply)) = replies.next().await {
        let job = match reply {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                show::remark(error);
                code = ExitCode::FAILURE;
                continue;
            }
            Err(error) if error.kind() == ErrorKind::Invalid => {
                show::remark(format!("{id} was not cancelled: {error}"));
                code = ExitCode::FAILURE;
                continue;
            }
            reply => reply?,
        };
        let state = match &job.state {
            JobState::Finished(done) if done.state == FinalState::Cancelled => "cancelled".into(),
            _ if job.has_ended() => format!("had already ended: {}", outcome::state(&job)),
            _ => "is being stopped".into(),
        };
        // `| head` must not decide how many jobs are cancelled.
        printed = printed.and_then(|()| match args.json {
            true => show::json(&job),
            false => show::line(format_args!("{} {state}", job.id)),
        });
    }
    printed?;
    Ok(code)
}
