//! From a request to what answers it, by way of the checks on who may ask.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use hyper::{Request, body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;

use crate::{Gateway, access, dashboard, metrics, ogc, problem::Problem};

pub(crate) struct Routes {
    gateway: Arc<Gateway>,
    router: TowerToHyperService<Router>,
}

impl Routes {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        let mut router = ogc::routes().merge(metrics::routes());
        if !gateway.args.no_dashboard {
            router = router.merge(dashboard::routes());
        }
        let refuse = |status, detail| async move || Problem::new(status, detail);
        let router = router
            .fallback(refuse(StatusCode::NOT_FOUND, "no such path: see /api"))
            .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "see /api"))
            .with_state(gateway.clone());
        let router = TowerToHyperService::new(router);
        Self { gateway, router }
    }

    pub(crate) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let (gateway, (mut head, body)) = (&*self.gateway, request.into_parts());
        let service = ogc::executed(gateway, &head.method, head.uri.path());
        let response = match (gateway.access.admit(&head), service) {
            (Err(problem), _) => problem.into_response(),
            (Ok(base), Some(service)) => {
                ogc::execute(gateway, &base.0, service, &head.headers, Body::new(body)).await
            }
            (Ok(base), None) => {
                head.extensions.insert(base);
                self.router.call(Request::from_parts(head, body)).await?
            }
        };
        Ok(access::safeguard(response))
    }
}
