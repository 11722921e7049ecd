//! A past request's inputs, for the console: to show them, and to run the request again.
//!
//! A ticket has the start of each. The whole is in the job, which a failure keeps in its outcome.

use std::collections::BTreeMap;

use axum::{http::StatusCode, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::TryStreamExt;
use plimsoll_protocol::{
    Command, JobId, JobSpec,
    api::{Job, JobState},
};
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    body::{Intake, paced},
    durable,
    outputs::{self, Content, once},
    request::{Asked, Inputs},
    results,
};
use crate::{
    Gateway,
    logic::{Kept, Output, Place, Ticket},
    problem::Problem,
};

/// How much of a value a page is given unasked.
const SHOWN: usize = 4096;

/// What is left of one request.
struct Remains {
    ticket: Option<Ticket>,
    job: Option<JobSpec>,
}

impl Remains {
    fn of(job: &Job) -> Option<Self> {
        let ticket = Ticket::read(job.meta.as_ref());
        let job = match &job.state {
            JobState::Finished(done) => done.submitted_job().ok().flatten(),
            _ => None,
        };
        let is_request = ticket.is_some() || job.iter().any(|job| job.service.is_some());
        is_request.then_some(Self { ticket, job })
    }

    /// A call's ticket lists none, since they are all in its stdin.
    fn inputs(&self) -> BTreeMap<String, Kept> {
        let listed = self.ticket.as_ref().map(|ticket| ticket.inputs.clone());
        listed
            .filter(|inputs| !inputs.is_empty())
            .unwrap_or_else(|| {
                let object = self
                    .job
                    .iter()
                    .filter(|job| job.warm)
                    .flat_map(|job| fields(&job.stdin.0));
                object
                    .map(|(name, value)| (name, Kept::of_field(&value, SHOWN)))
                    .collect()
            })
    }

    async fn open(&self, gateway: &Gateway, name: &str) -> Result<Content, Problem> {
        let gone = || Problem::new(StatusCode::GONE, "it is no longer kept whole").of_input(name);
        let here = |bytes: Vec<u8>| Content {
            bytes: bytes.len() as u64,
            pieces: once(bytes),
        };
        let stored = async |object: &str| match gateway.client()?.download(object).await {
            Err(error) if error.kind() == plimsoll_client::ErrorKind::NotFound => Err(gone()),
            download => Ok(outputs::stored(download?, async {})),
        };
        let (bytes, at) = match self.inputs().remove(name) {
            None => {
                return Err(Problem::new(
                    StatusCode::NOT_FOUND,
                    "the job has no such input",
                ));
            }
            Some(Kept::Whole(text)) => return Ok(here(text.into())),
            Some(Kept::Part { bytes, at, .. }) => (bytes as usize, at),
        };
        let job = self.job.as_ref().ok_or_else(gone)?;
        let stdin = async || match &job.stdin_file {
            Some(object) => stored(object).await,
            None => Ok(here(job.stdin.0.clone())),
        };
        match (at, &job.command) {
            (Place::File(file), _) => stored(job.inputs.get(&file).ok_or_else(gone)?).await,
            (Place::Stdin, _) => stdin().await,
            (Place::Field, _) => {
                let object = Intake::new(gateway)
                    .read(paced(stdin().await?.pieces))
                    .await?;
                fields(&object).remove(name).map(here).ok_or_else(gone)
            }
            (Place::Argument(index, start), Command::Argv(words)) => {
                let value = words
                    .get(index)
                    .and_then(|word| word.get(start..)?.get(..bytes));
                value.map(|value| here(value.into())).ok_or_else(gone)
            }
            _ => Err(gone()),
        }
    }
}

/// The values in a worker's object, each as a form would give it.
fn fields(object: &[u8]) -> BTreeMap<String, Vec<u8>> {
    #[derive(Deserialize)]
    #[serde(untagged, deny_unknown_fields)]
    enum Field {
        Text(String),
        Binary { base64: String },
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(object).unwrap_or_default();
    let value = |json: &RawValue| match serde_json::from_str(json.get()) {
        Ok(Field::Text(text)) => text.into_bytes(),
        Ok(Field::Binary { base64 }) if json.get().starts_with('{') => STANDARD
            .decode(base64)
            .unwrap_or_else(|_| json.get().into()),
        _ => json.get().into(),
    };
    fields
        .into_iter()
        .map(|(name, json)| (name, value(json)))
        .collect()
}

/// `None` for a job that is no service's.
pub(crate) fn shown(job: &Job) -> Option<Value> {
    let remains = Remains::of(job)?;
    let inputs = remains.inputs().into_iter().map(|(name, kept)| match kept {
        Kept::Whole(text) => (name, json!({"value": text})),
        Kept::Part { bytes, start, .. } => (
            name,
            json!({"bytes": bytes, "start": start, "whole": remains.job.is_some()}),
        ),
    });
    Some(inputs.collect::<Map<_, _>>().into())
}

fn no_request() -> Problem {
    Problem::new(
        StatusCode::CONFLICT,
        "the job is not a request to a service",
    )
}

pub(crate) async fn open(gateway: &Gateway, job: &Job, name: &str) -> Result<Response, Problem> {
    let content = Remains::of(job)
        .ok_or_else(no_request)?
        .open(gateway, name)
        .await?;
    let output = Output {
        description: None,
        file: None,
        media_type: "application/octet-stream".into(),
    };
    Ok(results::raw(&output, content))
}

/// Runs a request again, on the version that is live now and for the same caller.
pub(crate) async fn resubmit(gateway: &Gateway, job: &Job) -> Result<JobId, Problem> {
    let (remains, known) = (
        Remains::of(job).ok_or_else(no_request)?,
        gateway.registry.now(),
    );
    let named = remains.job.as_ref().and_then(|job| job.service.as_ref());
    let name = named.map(|it| &*it.name).or(Ticket::service(&job.id));
    let service = known.service(name.ok_or_else(no_request)?)?;
    let (mut intake, mut inputs) = (Intake::new(gateway), Inputs::new());
    for name in remains.inputs().into_keys() {
        let (input, content) = (service.input(&name)?, remains.open(gateway, &name).await?);
        let value = content.pieces.map_err(Problem::outage);
        inputs.insert(name, intake.receive((service, input), value).await?);
    }
    let old = remains.ticket.unwrap_or_default();
    let ticket = Ticket::new(old.response, old.outputs);
    let asked = Asked::new(service, inputs, ticket, old.caller.as_ref())?;
    durable::submit_only(gateway, service, asked, intake).await
}
