//! Requests to other sites, for inputs that are links and for callbacks.
//!
//! Only sites that the operator has named are asked, and no redirect is followed, since a gateway
//! can often reach what its callers must not.

use std::time::Duration;

use axum::{
    body::Body,
    http::{Request, StatusCode, Uri},
};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::time::timeout;

use crate::{Args, access::Origin, problem::Problem, server::STALL};

/// `None` if no site is allowed.
pub(crate) struct Outbound(Option<Client<HttpsConnector<HttpConnector>, Body>>);

/// A URL's site, and whether that is one of those allowed.
pub(super) fn site_of(url: &str, allowed: &[Origin]) -> Result<(String, bool), &'static str> {
    let Origin { site, .. } = url.parse()?;
    let is_allowed = allowed.iter().any(|origin| origin.site == site);
    Ok((site, is_allowed))
}

impl Outbound {
    pub(crate) fn new(args: &Args) -> Result<Self, String> {
        if args.fetch_from.is_empty() && args.callback_to.is_empty() {
            return Ok(Self(None));
        }
        // It wants a post-quantum provider, which would be a second one beside NATS's, built in C.
        #[expect(deprecated)]
        let tls = HttpsConnectorBuilder::new().with_native_roots();
        let tls = tls.map_err(|e| {
            format!("--fetch-from and --callback-to need the system's certificates: {e}")
        })?;
        let connector = tls.https_or_http().enable_http1().build();
        let mut http = Client::builder(TokioExecutor::new());
        Ok(Self(Some(http.pool_max_idle_per_host(0).build(connector))))
    }

    /// The error is the end of a sentence that begins with the site.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
        limit: Duration,
    ) -> Result<Incoming, String> {
        let http = self.0.as_ref().ok_or("is not allowed")?;
        let is_get = request.method().is_safe();
        let is_good =
            |status: StatusCode| status == StatusCode::OK || (status.is_success() && !is_get);
        match timeout(limit, http.request(request)).await {
            Ok(Ok(answer)) if is_good(answer.status()) => Ok(answer.into_body()),
            Ok(Ok(answer)) => Err(format!("answered {}", answer.status())),
            Ok(Err(error)) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Err(format!("cannot be reached: {cause}"))
            }
            Err(_) => Err("gave no answer".into()),
        }
    }

    pub(super) async fn get(&self, args: &Args, href: &str) -> Result<Body, Problem> {
        let (site, is_allowed) = site_of(href, &args.fetch_from).map_err(Problem::bad_request)?;
        if !is_allowed {
            let advice = "send the value itself, or start the gateway with --fetch-from";
            let detail = format!("links to {site} are not followed: {advice}");
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = href.parse::<Uri>().map_err(Problem::bad_request)?;
        let body = self.send(request, STALL).await;
        Ok(Body::new(body.map_err(|failure| {
            Problem::bad_request(format!("{site} {failure}"))
        })?))
    }
}
