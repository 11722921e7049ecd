//! From a request to what answers it, by way of the checks on who may ask.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::FromRequestParts,
    http::{Method, StatusCode, header::ACCESS_CONTROL_REQUEST_METHOD, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::{Request, body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;

use crate::{
    Gateway,
    access::{self, Base, Caller},
    console, cors, metrics, ogc,
    problem::Problem,
    registry::Snapshot,
};

pub(crate) struct Routes {
    gateway: Arc<Gateway>,
    router: TowerToHyperService<Router>,
}

impl Routes {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        let mut router = ogc::routes().merge(metrics::routes());
        if !gateway.args.no_dashboard {
            router = router.merge(console::routes());
        }
        let refuse = |status, detail| async move || Problem::new(status, detail);
        let router = router
            .fallback(refuse(StatusCode::NOT_FOUND, "no such path: see /api"))
            .method_not_allowed_fallback(refuse(
                StatusCode::METHOD_NOT_ALLOWED,
                "use a method that the header `Allow` names: see /api",
            ))
            .with_state(gateway.clone());
        let router = TowerToHyperService::new(router);
        Self { gateway, router }
    }

    pub(crate) async fn answer(
        self: Arc<Self>,
        peer: IpAddr,
        request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let (gateway, (head, body)) = (&*self.gateway, request.into_parts());
        let mut entry = gateway.log.begin(peer, &head);
        let origin = gateway.access.origins.allowed(&head).cloned();
        let known = gateway.registry.once_read().await;
        let response = match gateway.access.admit(&head, &known) {
            _ if origin.is_some() && head.method == Method::OPTIONS => {
                cors::preflight(&head.headers)
            }
            Err(_) if head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD) => {
                let detail = "that site's pages may not call this gateway: see --allow-origin";
                Problem::new(StatusCode::FORBIDDEN, detail).into_response()
            }
            Err(problem) => {
                entry.refused_key = access::key_id(&head.headers);
                problem.into_response()
            }
            Ok((base, caller)) => {
                entry.caller = Some(caller.clone());
                self.route(head, body, (base, caller), &known).await?
            }
        };
        entry.answered(&response);
        Ok(access::safeguard(cors::share(response, origin)))
    }

    async fn route(
        &self,
        mut head: Parts,
        body: Incoming,
        (base, caller): (Base, Caller),
        known: &Snapshot,
    ) -> Result<Response, Infallible> {
        if let Some(service) = ogc::executed(known, &head.method, head.uri.path()) {
            let gateway = self.gateway.clone();
            let visit = Visit {
                gateway,
                base: base.0,
                caller,
            };
            return Ok(ogc::execute(&visit, service, &head.headers, Body::new(body)).await);
        }
        head.extensions.insert(base);
        head.extensions.insert(caller);
        self.router.call(Request::from_parts(head, body)).await
    }
}

/// One request's gateway, who asks, and how links to that gateway begin.
pub(crate) struct Visit {
    pub gateway: Arc<Gateway>,
    pub base: Arc<str>,
    pub caller: Caller,
}

impl FromRequestParts<Arc<Gateway>> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(
        head: &mut Parts,
        gateway: &Arc<Gateway>,
    ) -> Result<Self, Infallible> {
        let admitted = head
            .extensions
            .get::<Base>()
            .zip(head.extensions.get::<Caller>());
        let (base, caller) = admitted.expect("only what is admitted is routed");
        Ok(Self {
            gateway: gateway.clone(),
            base: base.0.clone(),
            caller: caller.clone(),
        })
    }
}
