//! A request as a durable job, which any gateway can answer for later.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use plimsoll_client::ErrorKind;
use plimsoll_protocol::{
    FinalState, JobId, JobSpec,
    api::{Job, JobState},
};
use plimsoll_wire::registry::Subscriber;
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout};

use super::{
    body::Intake,
    callbacks::Targets,
    jobs::{Execution, with_meta},
    leftovers::Leftovers,
    prefer::Prefer,
    random,
    request::Asked,
    results, status,
};
use crate::{
    Gateway,
    logic::{Order, Service, Ticket, Urgency},
    problem::{Problem, reply},
    routes::Visit,
};

/// Past its deadline a job is stopped, and killed 2 s later. Then its outcome has to come back.
const OVERTIME: Duration = Duration::from_secs(5);
/// How long a request that does not wait is held, to learn whether it is past its owner's limit.
const ADMISSION: Duration = Duration::from_millis(1500);
/// How long `urgent` is left out after a rejection. Each new try delays a request by a second.
const WITHOUT_URGENT: Duration = Duration::from_secs(60);

/// When a distributor of the first release last rejected a job for its field `urgent`.
#[derive(Default)]
pub(crate) struct UrgentRejected(Mutex<Option<Instant>>);

impl UrgentRejected {
    fn when(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lately(&self) -> bool {
        self.when().is_some_and(|at| at.elapsed() < WITHOUT_URGENT)
    }

    /// Whether that is how this job ended.
    fn note(&self, job: &Job) -> bool {
        let is_so = matches!(&job.state, JobState::Rejected(rejected)
            if rejected.message.contains("unknown field `urgent`"));
        if is_so {
            *self.when() = Some(Instant::now());
        }
        is_so
    }
}

/// A request whose inputs are stored, on its way to being a job.
struct Submission<'a> {
    gateway: &'a Gateway,
    service: &'a Service,
    spec: JobSpec,
    ticket: Ticket,
    /// Set by an `Idempotency-Key`, so the job may be another request's.
    fixed_id: Option<JobId>,
    subscriber: Option<Targets>,
    leftovers: Leftovers,
}

impl<'a> Submission<'a> {
    async fn prepare(
        gateway: &'a Gateway,
        service: &'a Service,
        asked: Asked,
        intake: &mut Intake<'_>,
    ) -> Result<Self, Problem> {
        let (mut leftovers, inline) = (
            Leftovers::new(gateway.client()?),
            asked.order.inline_bytes(),
        );
        (intake.stored.iter_mut()).for_each(|stored| leftovers.files.append(&mut stored.files));
        let (
            Order {
                mut job,
                uploads,
                kept,
            },
            mut ticket,
        ) = (asked.order, asked.ticket);
        for upload in uploads {
            let object = leftovers.client.upload(&upload.bytes[..]).await;
            let object = object.map_err(|error| match &upload.input {
                Some(input) => Problem::from(error).of_input(input),
                None => error.into(),
            })?;
            leftovers.files.push(object.clone());
            match upload.file {
                Some(file) => job.inputs.insert(file, object),
                None => job.stdin_file.replace(object),
            };
        }
        intake.shrink_to(inline);
        if asked.id.is_some() || asked.subscriber.is_some() {
            ticket.request = Some(format!("{:016x}", random()? as u64));
        }
        job.meta = Some(ticket.complete(service, kept));
        job.outputs = ticket
            .wanted(&service.outputs)
            .filter_map(|(_, o, _)| o.file.clone())
            .collect();
        job.urgent = (service.urgency(false) == Urgency::Asked).then_some(true);
        Ok(Self {
            gateway,
            service,
            spec: job,
            ticket,
            fixed_id: asked.id,
            subscriber: asked.subscriber,
            leftovers,
        })
    }

    /// Each try has an id of its own, or it could be given an earlier one's rejection.
    fn next_id(&self) -> Result<JobId, Problem> {
        let new = || Ok(Ticket::id(&self.service.name, random()?));
        self.fixed_id.clone().map_or_else(new, Ok)
    }

    /// Returns the job, if an `Idempotency-Key` made it necessary to look at it.
    async fn submit(&mut self, base: &str, id: &JobId) -> Result<Option<Job>, Problem> {
        let client = self.gateway.client()?;
        if let Some(targets) = self.subscriber.clone() {
            let subscriber = Subscriber {
                job: id.clone(),
                request: self.ticket.request.clone().unwrap_or_default(),
                owner: self.spec.owner.clone().unwrap_or_default(),
                base: base.into(),
                targets,
            };
            (client.ask::<IgnoredAny>("callbacks.add", &subscriber, Duration::ZERO)).await?;
        }
        self.spec.id = Some(id.clone());
        // A job may be stored although its acknowledgement never comes. One that is asked for again
        // must go on and keep its files, and any other is cancelled.
        let mut files = Vec::new();
        match self.fixed_id {
            Some(_) => files.append(&mut self.leftovers.files),
            None => self.leftovers.job = Some(id.clone()),
        }
        if let Err(error) = client.submit(&self.spec).await {
            if error.kind() != ErrorKind::Unavailable {
                self.leftovers.job = None;
                self.leftovers.files.extend(files);
            }
            return Err(error.into());
        } else if self.fixed_id.is_none() {
            return Ok(None);
        }
        let job = with_meta(client, id).await?;
        let first = Ticket::read(job.meta.as_ref()).unwrap_or_default();
        if first.request != self.ticket.request || matches!(job.state, JobState::Rejected(_)) {
            self.leftovers.files.extend(files);
        }
        if (&first.digest, &first.caller) != (&self.ticket.digest, &self.ticket.caller) {
            let detail = "this `Idempotency-Key` was used for another request: give each its own";
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        } else if job.has_ended() && client.is_dismissed(id, &job.meta).await? {
            let detail = "the job of this `Idempotency-Key` was dismissed: use a new key";
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        }
        Ok(Some(job))
    }

    /// Submits the job, and leaves it to run.
    async fn start(&mut self, base: &str) -> Result<(JobId, Option<Job>), Problem> {
        let id = self.next_id()?;
        let mut job = self.submit(base, &id).await?;
        if job.is_none() && self.spec.owner.is_some() {
            let read = timeout(ADMISSION, self.leftovers.client.job(&id)).await;
            job = read.ok().and_then(Result::ok);
        }
        self.leftovers.job = None;
        if let Some(JobState::Rejected(rejected)) = job.as_ref().map(|job| &job.state) {
            return Err(results::rejection(rejected));
        } else if self.fixed_id.is_none() {
            self.leftovers.files.clear();
        }
        Ok((id, job))
    }

    async fn submit_and_wait(&mut self, base: &str) -> Result<Job, Problem> {
        let id = self.next_id()?;
        let ending = self.leftovers.client.ending(&id).await?;
        if let Some(job) = self.submit(base, &id).await?.filter(Job::has_ended) {
            return Ok(job);
        }
        let silent = |_| {
            let detail = "the job was stored, but its outcome did not come in time";
            Problem::unavailable(detail).with("jobID", &id)
        };
        let ended = timeout(
            self.spec.deadline.unwrap_or_default().0 + OVERTIME,
            ending.wait(),
        )
        .await;
        let ended = ended.map_err(silent)??;
        self.leftovers.job = None;
        // The inputs of a failure stay, for whoever looks into it.
        let has_failed = matches!(&ended.state, JobState::Finished(done)
            if matches!(done.state, FinalState::Failed | FinalState::TimedOut));
        if has_failed && self.fixed_id.is_none() {
            self.leftovers.files.clear();
        }
        Ok(ended)
    }

    /// The results, by the job's own ticket: an earlier request may have made it, of another version.
    async fn respond(self, visit: &Visit, job: Job) -> Response {
        let id = job.id.clone();
        let first = self
            .fixed_id
            .and_then(|_| Execution::of(self.gateway, job.clone()));
        let execution = first.unwrap_or_else(|| Execution::new(self.service, self.ticket, job));
        let mut response = results::respond(visit, execution).await.into_response();
        (response.headers_mut()).append(header::LINK, status::monitor(&visit.base, &id));
        response.extensions_mut().insert(id);
        response
    }
}

/// Submits the job, and answers with where to find it, or with its results if it ends within `wait`.
pub(super) async fn start(
    visit: &Visit,
    service: &Service,
    asked: Asked,
    mut intake: Intake<'_>,
    wait: Option<Duration>,
) -> Result<Response, Problem> {
    let mut submission = Submission::prepare(&visit.gateway, service, asked, &mut intake).await?;
    let (id, job) = submission.start(&visit.base).await?;
    if let Some(wait) = wait
        && let Ok(Ok(job)) = timeout(wait, submission.leftovers.client.wait(&id)).await
    {
        return Ok(submission.respond(visit, job).await);
    }
    let is_repeated = |it: &Execution| it.ticket.request != submission.ticket.request;
    let status = match job
        .and_then(|job| Execution::of(&visit.gateway, job))
        .filter(is_repeated)
    {
        Some(first) => status::describe(visit, &first).await,
        None => status::outline(&visit.base, &id, "accepted"),
    };
    let location = [(header::LOCATION, format!("{}/jobs/{id}", visit.base))];
    let mut response = (StatusCode::CREATED, location, reply(&status)).into_response();
    Prefer::applied(&mut response, "respond-async");
    response.extensions_mut().insert(id);
    Ok(response)
}

/// For a request that has no caller to answer.
pub(super) async fn submit_only(
    gateway: &Gateway,
    service: &Service,
    asked: Asked,
    mut intake: Intake<'_>,
) -> Result<JobId, Problem> {
    let mut submission = Submission::prepare(gateway, service, asked, &mut intake).await?;
    Ok(submission.start("").await?.0)
}

/// Submits the job, which has a deadline, and answers with its results.
pub(super) async fn run(
    visit: &Visit,
    service: &Service,
    asked: Asked,
    mut intake: Intake<'_>,
) -> Result<Response, Problem> {
    let gateway = &*visit.gateway;
    let mut submission = Submission::prepare(gateway, service, asked, &mut intake).await?;
    let assumed = service.urgency(true) == Urgency::Assumed && !gateway.urgent_rejected.lately();
    submission.spec.urgent = submission.spec.urgent.or(assumed.then_some(true));
    let mut job = submission.submit_and_wait(&visit.base).await?;
    if assumed && gateway.urgent_rejected.note(&job) {
        submission.spec.urgent = None;
        job = submission.submit_and_wait(&visit.base).await?;
    }
    Ok(submission.respond(visit, job).await)
}
