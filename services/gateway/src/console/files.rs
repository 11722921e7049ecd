//! The page's own files, which are compiled in.

use std::sync::Arc;

use axum::{Router, http::header, response::Redirect, routing::get};

use crate::Gateway;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => {
        &[
            ("", include_str!("../../ui/index.html")),
            $(($name, include_str!(concat!("../../ui/", $name)))),*
        ]
    };
}

/// By their paths under `/ui/`.
const FILES: &[(&str, &str)] = files! {
    "style.css" "mark.svg" "main.js" "api.js" "route.js" "dom.js" "format.js" "chart.js"
    "cluster.js" "nodes.js" "services.js" "service.js" "traffic.js" "run.js" "fields.js"
    "request.js" "outputs.js" "jobs.js" "job.js"
};

/// These show nothing of the cluster, so they need no token: the page asks for it.
pub(crate) fn is_static(path: &str) -> bool {
    let is_file = |name| FILES.iter().any(|(file, _)| *file == name);
    path == "/ui" || path.strip_prefix("/ui/").is_some_and(is_file)
}

pub(super) fn routes() -> Router<Arc<Gateway>> {
    let mut routes = Router::new().route("/ui", get(async || Redirect::temporary("ui/")));
    for &(name, text) in FILES {
        let media_type = match name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
        ];
        routes = routes.route(&format!("/ui/{name}"), get(async move || (headers, text)));
    }
    routes
}
