//! The queries about workers, and about a call that is under way.

use plimsoll_protocol::api::{
    ApiError, ErrorCode, Job, JobRequest, KeepWorkers, KeptWorkers, Workers, WorkersRequest,
};

use super::{Api, bad_request, pages::PAGE_BYTES};
use crate::logic::{Input, views};

impl Api {
    pub(super) async fn workers(&self, request: WorkersRequest) -> Result<Workers, ApiError> {
        let parse = |cursor: String| {
            let (node, number) = cursor.split_once('.')?;
            Some((node.parse().ok()?, number.parse().ok()?))
        };
        let unknown = || bad_request("`cursor` is not one that a page gave");
        let after = (request.cursor.map(|text| parse(text).ok_or_else(unknown))).transpose()?;
        let room = self.bus.fit(PAGE_BYTES);
        self.visit(move |core| views::workers(&core.logic, after, room))
            .await
    }

    pub(super) async fn keep(
        &self,
        request: KeepWorkers,
        message: &async_nats::Message,
    ) -> Result<KeptWorkers, ApiError> {
        let KeepWorkers { job, count, .. } = request;
        job.validate().map_err(bad_request)?;
        if !job.warm {
            return Err(bad_request("only a `warm` job has workers"));
        }
        let sender = crate::driver::sender(&message.subject, message.headers.as_ref());
        let owner = sender.owner_of(&job).map_err(bad_request)?;
        self.visit(move |core| {
            let kept = views::kept_workers(&core.logic, job.clone(), &owner);
            let job = Box::new(job);
            core.handle(Input::Keep { job, owner, count });
            kept
        })
        .await
    }

    pub(super) async fn get_call(&self, request: JobRequest) -> Result<Job, ApiError> {
        let message = format!("no call with the id {} is under way", request.id);
        let call = self.visit(move |core| {
            core.handle(Input::AskedAbout(request.id.clone()));
            views::describe_call(&core.logic, &request.id)
        });
        (call.await?).ok_or(ApiError::new(ErrorCode::NotFound, message))
    }
}
