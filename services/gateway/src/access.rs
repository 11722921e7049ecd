//! Who may ask: the token, the keys, and the checks that keep other sites' pages out.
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
use plimsoll_protocol::{OwnerName, api::JobSummary};
use plimsoll_wire::registry::{KEY_PREFIX, hash_key, id_of};
use subtle::ConstantTimeEq;

use crate::{Args, console, cors, logic::Ticket, problem::Problem, registry::Snapshot};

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

/// Who asks.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Caller {
    /// Has the token, or is on the machine of a gateway that has none.
    Operator,
    /// Needs nothing to ask, and may be anywhere.
    Anyone,
    Key {
        owner: OwnerName,
        id: Arc<str>,
    },
}

impl Caller {
    pub(crate) fn owner(&self) -> Option<&OwnerName> {
        match self {
            Self::Key { owner, .. } => Some(owner),
            _ => None,
        }
    }

    pub(crate) fn may_read(&self, ticket: &Ticket) -> bool {
        *self == Self::Operator || self.owner() == ticket.caller.as_ref()
    }

    pub(crate) fn may_see(&self, job: &JobSummary) -> bool {
        self.may_read(&Ticket::read(job.meta.as_ref()).unwrap_or_default())
    }
}

pub(crate) struct Access {
    token: Option<String>,
    /// Who it is that sends no key, if there is no token.
    nameless: Caller,
    pub origins: cors::Origins,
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
        let is_local = !args.allow_anonymous && hosts.len() == 1;
        Ok(Self {
            nameless: if is_local {
                Caller::Operator
            } else {
                Caller::Anyone
            },
            origins: cors::Origins::new(&args.allow_origin, token.is_some())?,
            token,
            hosts,
            public,
        })
    }

    pub(crate) fn needs_token(&self) -> bool {
        self.token.is_some()
    }

    pub(crate) fn admit(
        &self,
        request: &Parts,
        known: &Snapshot,
    ) -> Result<(Base, Caller), Problem> {
        let (headers, path) = (&request.headers, request.uri.path());
        // RFC 9112, 3.2: a target that names its host overrides the header, of which there is one.
        let named = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
        let named = named.filter(|_| headers.get_all(header::HOST).iter().nth(1).is_none());
        let host = request.uri.authority().cloned().or(named);
        let host = host.filter(|host| !host.as_str().contains('@'));
        let open = path == "/healthz" || console::is_static(path);
        // Load balancers' probes often name no host.
        let host = host.or_else(|| open.then(|| Authority::from_static("localhost")));
        let host = host.ok_or_else(|| Problem::bad_request("send one valid Host header"))?;
        let caller = match open {
            true => Caller::Anyone,
            false => self.identify(bearer(headers), host.host(), known)?,
        };
        let is_allowed = || self.origins.allowed(request).is_some();
        if !request.method.is_safe() && self.is_cross_site(headers, &host) && !is_allowed() {
            let detail = "another site's page may not start or cancel jobs: see --allow-origin";
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        let base = Base(match &self.public {
            Some(public) => format!("{}{}", public.site, public.path).into(),
            None => ["http://", host.as_str()].concat().into(),
        });
        Ok((base, caller))
    }

    fn identify(
        &self,
        given: Option<&str>,
        host: &str,
        known: &Snapshot,
    ) -> Result<Caller, Problem> {
        let refuse = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        match (&self.token, given) {
            (Some(token), Some(given)) if given.as_bytes().ct_eq(token.as_bytes()).into() => {
                Ok(Caller::Operator)
            }
            (_, Some(key)) if key.starts_with(KEY_PREFIX) => {
                (known.holder(key)?).ok_or_else(|| refuse("the key is wrong, or has been revoked"))
            }
            (Some(_), Some(_)) => Err(refuse("the token is wrong")),
            (Some(_), None) => Err(refuse("send the header `Authorization: Bearer TOKEN`")),
            (None, _) => self.check_host(host).map(|()| self.nameless.clone()),
        }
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

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, given) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| given.trim())
}

/// The id of the key that a request has, valid or not.
pub(crate) fn key_id(headers: &HeaderMap) -> Option<String> {
    let key = bearer(headers).filter(|given| given.starts_with(KEY_PREFIX))?;
    Some(id_of(&hash_key(key)).into())
}

pub(crate) fn safeguard(mut response: Response) -> Response {
    for (name, value) in &SAFEGUARDS {
        let header = response.headers_mut().entry(name);
        header.or_insert_with(|| value.clone());
    }
    response
}
