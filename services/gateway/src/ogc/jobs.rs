//! A service's job, as the version that ran it would read it. Other jobs do not show.

use std::{borrow::Cow, time::Duration};

use plimsoll_client::{Client, ErrorKind};
use plimsoll_protocol::{
    FinalState, FinishReason, JobId,
    api::{self, Job, JobState, JobSummary},
};
use tokio::time::timeout;

use crate::{
    Gateway,
    access::Caller,
    logic::{Outputs, Service, Ticket, last_line},
    problem::Problem,
    routes::Visit,
};

/// Longer than it takes to publish an outcome.
const PUBLISHING: Duration = Duration::from_secs(1);

pub(super) struct Execution<'a> {
    pub outputs: Cow<'a, Outputs>,
    pub ticket: Ticket,
    pub job: Job,
}

impl<'a> Execution<'a> {
    pub(super) fn new(service: &'a Service, ticket: Ticket, job: Job) -> Self {
        let outputs = Cow::Borrowed(&service.outputs);
        Self {
            outputs,
            ticket,
            job,
        }
    }

    /// Another caller's job cannot be told from one that does not exist.
    pub(super) async fn find(visit: &Visit, id: &str) -> Result<Self, Problem> {
        let unknown = || {
            let detail = format!("no job has the id {id:?}, or it is no longer remembered");
            Problem::missing("no-such-job", detail)
        };
        let id: JobId = id.parse().map_err(|_| unknown())?;
        if !visit
            .gateway
            .registry
            .now()
            .has_had(Ticket::service(&id).ok_or_else(unknown)?)?
        {
            return Err(unknown());
        }
        let found = Self::read(&visit.gateway, &id).await?;
        found
            .filter(|it| visit.caller.may_read(&it.ticket))
            .ok_or_else(unknown)
    }

    /// Whoever asks. `None` for a job that is unknown, was dismissed, or was made by no gateway.
    pub(super) async fn read(gateway: &Gateway, id: &JobId) -> Result<Option<Self>, Problem> {
        let job = match with_meta(gateway.client()?, id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        // Without its fields, nobody can tell whose job it is.
        if let JobState::Queued(queued) = &job.state
            && queued.about.kind.is_none()
        {
            return Err(Problem::unavailable(&queued.waiting));
        }
        if job.has_ended() && gateway.client()?.is_dismissed(id, &job.meta).await? {
            return Ok(None);
        }
        Ok(Self::of(gateway, job))
    }

    pub(super) fn of(gateway: &Gateway, job: Job) -> Option<Self> {
        let (mut ticket, known) = (Ticket::read(job.meta.as_ref())?, gateway.registry.now());
        let name = Ticket::service(&job.id)?;
        ticket.conduct.hide_stderr |= known.hides_stderr(name);
        let outputs = ticket
            .made()
            .or_else(|| Some(known.services.get(name)?.outputs.clone()));
        let outputs = Cow::Owned(outputs.unwrap_or_default());
        Some(Self {
            outputs,
            ticket,
            job,
        })
    }

    pub(super) fn is_callers_error(&self) -> bool {
        matches!(&self.job.state, JobState::Finished(done)
            if done.state == FinalState::Failed && blames_caller(&self.ticket, done.exit_code, done.reason))
    }

    /// Why it has no results, if it never will.
    pub(super) fn failure(&self) -> Option<String> {
        let said = match &self.job.state {
            JobState::Rejected(rejected) => return Some(rejected.message.clone()),
            JobState::Finished(done) if self.is_callers_error() => last_line(&done.stderr.data),
            _ => None,
        };
        said.or_else(|| failure(&JobSummary::of(self.job.clone())?, &self.ticket))
    }
}

/// A worker that dies has an exit code too, which is no verdict on the request.
pub(super) fn blames_caller(
    ticket: &Ticket,
    exit_code: Option<i32>,
    reason: Option<FinishReason>,
) -> bool {
    reason.is_none() && exit_code.is_some_and(|code| ticket.conduct.caller_errors.contains(&code))
}

pub(super) fn failure(job: &JobSummary, ticket: &Ticket) -> Option<String> {
    let is_hidden = ticket.conduct.hide_stderr && job.state == api::State::Failed;
    Some(match (job.state, &job.message, job.exit_code, job.signal) {
        (api::State::Queued | api::State::Running | api::State::Succeeded, ..) => return None,
        (api::State::Cancelled, ..) => "the job was cancelled".into(),
        _ if is_hidden => "the job failed".into(),
        (api::State::TimedOut, Some(_), ..) if ticket.conduct.hide_stderr => {
            "the job took too long".into()
        }
        (_, Some(message), ..) => message.clone(),
        (api::State::TimedOut, ..) => "the program ran past its timeout".into(),
        (_, _, Some(code), _) => format!("the program exited with code {code}"),
        (_, _, _, Some(signal)) => format!("the program was killed by signal {signal}"),
        _ => "the job failed".into(),
    })
}

/// For the console, where the operator sees all.
pub(crate) fn hides_stderr(gateway: &Gateway, caller: &Caller, job: &JobSummary) -> bool {
    let by_ticket = Ticket::read(job.meta.as_ref()).is_some_and(|it| it.conduct.hide_stderr);
    let by_service = |name: &String| gateway.registry.now().hides_stderr(name);
    *caller != Caller::Operator && (by_ticket || job.about.kind.iter().any(by_service))
}

/// Whether its results have been removed.
pub(crate) async fn is_dismissed(gateway: &Gateway, job: &JobSummary) -> Result<bool, Problem> {
    Ok(job.state.has_ended() && gateway.client()?.is_dismissed(&job.id, &job.meta).await?)
}

/// An older distributor leaves out a job's `meta` from its end until its outcome is published.
pub(super) async fn with_meta(client: &Client, id: &JobId) -> Result<Job, plimsoll_client::Error> {
    let job = client.job(id).await?;
    if job.meta.is_some() || job.has_ended() {
        return Ok(job);
    }
    match timeout(PUBLISHING, client.wait(id)).await {
        Ok(ended) => ended,
        Err(_) => client.job(id).await,
    }
}
