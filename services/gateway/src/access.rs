//! Who may ask: the token, and the checks that keep other sites' pages out.
//!
//! There are no cookies, so a browser never adds a credential to another site's request. Without a
//! token, being able to connect is the credential, and a browser would lend that to any page.

use std::{env, fs, net::IpAddr, str::FromStr, sync::Arc};

use axum::{
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode, Uri,
        header::{self, AsHeaderName},
        request::Parts,
        uri::Authority,
    },
    response::Response,
};
use subtle::ConstantTimeEq;

use crate::{Args, dashboard, problem::Problem};

const TOKEN_VARIABLE: &str = "PLIMSOLL_HTTP_TOKEN";
/// Nothing slows a guesser down, so the token must be too long to guess.
const SHORTEST_TOKEN: usize = 16;
/// For any response that does not set its own. A job's output may be HTML, and must not run.
static SAFEGUARDS: [(HeaderName, HeaderValue); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("default-src 'none'; sandbox"),
    ),
    (
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    ),
    (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
];

/// An HTTP address, in a form that can be compared.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Origin {
    /// The scheme and the host, and any port that is not the scheme's usual one.
    pub site: String,
    host: String,
    path: String,
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rule = "it must begin with http:// or https:// and a host, without a user name";
        let uri: Uri = text.parse().or(Err(rule))?;
        let authority = uri.authority().filter(|a| !a.as_str().contains('@'));
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), authority)
        else {
            return Err(rule);
        };
        let usual = if scheme == "http" { ":80" } else { ":443" };
        let site = format!("{scheme}://{authority}").to_ascii_lowercase();
        Ok(Self {
            site: site.strip_suffix(usual).unwrap_or(&site).into(),
            host: authority.host().into(),
            path: uri.path().trim_end_matches('/').into(),
        })
    }
}

impl Origin {
    pub(crate) fn without_path(text: &str) -> Result<Self, &'static str> {
        let origin: Self = text.parse()?;
        let whole = origin.path.is_empty().then_some(origin);
        whole.ok_or("leave out the path: a site is allowed as a whole")
    }
}

/// The start of every link in a response.
#[derive(Debug, Clone)]
pub(crate) struct Base(pub Arc<str>);

pub(crate) struct Access {
    token: Option<String>,
    hosts: Vec<String>,
    public: Option<Origin>,
}

impl Access {
    pub(crate) fn new(args: &Args) -> Result<Self, String> {
        let token = match &args.http_token_file {
            Some(path) => {
                let bytes = fs::read(path)
                    .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
                Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
            }
            None => env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into()),
        };
        let token = token.map(|text| text.trim_start_matches('\u{feff}').trim().to_owned());
        let sound = |t: &str| t.len() >= SHORTEST_TOKEN && t.bytes().all(|b| b.is_ascii_graphic());
        match token.as_deref() {
            Some(token) if !sound(token) => Err(format!(
                "the HTTP token must be {SHORTEST_TOKEN} or more ASCII characters without spaces: \
                 make one with `openssl rand -hex 24`"
            )),
            None if !args.listen.ip().is_loopback() && !args.allow_anonymous => Err(format!(
                "anyone who can reach {} could run its services and read every job: \
                 set {TOKEN_VARIABLE} or --http-token-file, or pass --allow-anonymous",
                args.listen
            )),
            _ => Ok(()),
        }?;
        let public = args.public_url.clone();
        let mut hosts = [&args.allow_host[..], &["localhost".into()]].concat();
        hosts.extend(public.iter().map(|public| public.host.clone()));
        Ok(Self {
            token,
            hosts,
            public,
        })
    }

    pub(crate) fn needs_token(&self) -> bool {
        self.token.is_some()
    }

    pub(crate) fn admit(&self, request: &Parts) -> Result<Base, Problem> {
        let (headers, path) = (&request.headers, request.uri.path());
        let host = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = host.filter(|host| !host.as_str().contains('@'));
        let open = path == "/healthz" || dashboard::is_static(path);
        // Load balancers' probes often name no host.
        let host = host.or_else(|| open.then(|| Authority::from_static("localhost")));
        let host = host.ok_or_else(|| Problem::bad_request("send a valid Host header"))?;
        match &self.token {
            _ if open => {}
            Some(token) => check_token(headers, token)?,
            None => self.check_host(host.host())?,
        }
        if !request.method.is_safe() && self.is_cross_site(headers, &host) {
            let detail = "another site's page may not start or cancel jobs";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(Base(match &self.public {
            Some(public) => format!("{}{}", public.site, public.path).into(),
            None => ["http://", host.as_str()].concat().into(),
        }))
    }

    /// A page can point its own name at this machine, and then counts as the same origin.
    fn check_host(&self, host: &str) -> Result<(), Problem> {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        if is_address || self.hosts.iter().any(|h| h.eq_ignore_ascii_case(host)) {
            return Ok(());
        }
        let advice = "start it with --allow-host, or with a token";
        let detail = format!("this gateway does not answer to `{host}`: {advice}");
        Err(Problem::new(StatusCode::FORBIDDEN, detail))
    }

    fn is_cross_site(&self, headers: &HeaderMap, host: &Authority) -> bool {
        if let Some(site) = headers.get("sec-fetch-site") {
            return site != "same-origin" && site != "none";
        }
        // Browsers leave that header out over plain HTTP, but always name a POST's origin.
        headers.get(header::ORIGIN).is_some_and(|origin| {
            let origin = origin.to_str().unwrap_or_default();
            let is_public = self.public.as_ref().is_some_and(|p| p.site == origin);
            !is_public && origin.split_once("://").is_none_or(|(_, at)| host != at)
        })
    }
}

pub(crate) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn check_token(headers: &HeaderMap, token: &str) -> Result<(), Problem> {
    let given = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let detail = match given {
        Some((_, given)) if given.trim().as_bytes().ct_eq(token.as_bytes()).into() => return Ok(()),
        Some(_) => "the token is wrong",
        None => "send the header `Authorization: Bearer TOKEN`",
    };
    Err(Problem::new(StatusCode::UNAUTHORIZED, detail))
}

pub(crate) fn safeguard(mut response: Response) -> Response {
    for (name, value) in &SAFEGUARDS {
        let header = response.headers_mut().entry(name);
        header.or_insert_with(|| value.clone());
    }
    response
}
