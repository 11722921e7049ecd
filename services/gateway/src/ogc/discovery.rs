//! What is on offer: the landing page, the conformance classes and the services.

use axum::{
    Extension,
    extract::{RawQuery, State},
    response::Response,
};
use serde_json::{Map, Value, json};

use super::{Named, Parameters, RELATIONS, link, openapi};
use crate::{
    Shared,
    access::Base,
    logic::Service,
    problem::{Problem, reply},
};

/// `docs/gateway.md` says why the other classes are not claimed.
const CLASSES: [&str; 3] = ["core", "json", "ogc-process-description"];

pub(super) async fn landing(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
) -> Response {
    let mut links = vec![
        link("self", format!("{base}/")),
        json!({"rel": "service-desc", "href": format!("{base}/api"), "type": openapi::MEDIA_TYPE}),
        link(
            &format!("{RELATIONS}/conformance"),
            format!("{base}/conformance"),
        ),
        link(
            &format!("{RELATIONS}/processes"),
            format!("{base}/processes"),
        ),
        link(&format!("{RELATIONS}/job-list"), format!("{base}/jobs")),
    ];
    if !gateway.args.no_dashboard {
        let href = format!("{base}/ui/");
        links.push(
            json!({"rel": "related", "href": href, "type": "text/html", "title": "Dashboard"}),
        );
    }
    reply(&json!({"title": "Plimsoll", "description": "Programs as web services", "links": links}))
}

pub(super) async fn conformance() -> Response {
    let class = |name| format!("http://www.opengis.net/spec/ogcapi-processes-1/1.0/conf/{name}");
    reply(&json!({"conformsTo": CLASSES.map(class)}))
}

pub(super) async fn list(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let asked = Parameters::parse(query.as_deref(), &["limit", "cursor"])?;
    let first = asked.one("cursor").unwrap_or_default().to_owned();
    let mut services = gateway.services.range(first..);
    let page = services.by_ref().take(asked.limit()?);
    let page: Vec<_> = page.map(|(_, service)| summary(service, &base)).collect();
    let next = services.next().map(|(name, _)| name.as_str());
    let links = asked.links(&format!("{base}/processes"), next);
    Ok(reply(&json!({"processes": page, "links": links})))
}

pub(super) async fn one(
    State(gateway): Shared,
    Extension(Base(base)): Extension<Base>,
    Named(name): Named<String>,
) -> Result<Response, Problem> {
    Ok(reply(&describe(gateway.service(&name)?, &base)))
}

fn summary(service: &Service, base: &str) -> Value {
    let own = format!("{base}/processes/{}", service.name);
    json!({
        "id": service.name,
        "title": service.name,
        "description": service.description.as_deref().unwrap_or_default(),
        "version": service.version,
        "jobControlOptions": ["sync-execute", "async-execute"],
        "outputTransmission": ["value", "reference"],
        "links": [link(&format!("{RELATIONS}/execute"), format!("{own}/execution")), link("self", own)],
    })
}

pub(crate) fn describe(service: &Service, base: &str) -> Value {
    let inputs = service.inputs.iter().map(|(name, input)| {
        let mut described = json!({
            "title": name,
            "description": input.description.as_deref().unwrap_or_default(),
            "minOccurs": u8::from(input.is_required()),
            "maxOccurs": 1,
            "schema": input.schema(),
        });
        // The standard's word for it, which OpenAPI 3.0 does not allow.
        if described["schema"]["format"] == "byte" {
            described["schema"]["contentEncoding"] = "base64".into();
        }
        (name.clone(), described)
    });
    let outputs = service.outputs.iter().map(|(name, output)| {
        let mut schema = json!({"type": "string", "contentMediaType": output.media_type});
        if output.is_json() {
            schema = json!({"contentMediaType": output.media_type});
        } else if !output.is_text() {
            schema["contentEncoding"] = "base64".into();
        }
        let description = output.description.as_deref().unwrap_or_default();
        let described = json!({"title": name, "description": description, "schema": schema});
        (name.clone(), described)
    });
    let mut described = summary(service, base);
    described["inputs"] = inputs.collect::<Map<_, _>>().into();
    described["outputs"] = outputs.collect::<Map<_, _>>().into();
    described
}
