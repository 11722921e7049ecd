//! What is on offer: the landing page, the conformance classes and the services.

use axum::{extract::RawQuery, response::Response};
use serde_json::{Map, Value, json};

use super::{Named, Parameters, RELATIONS, link, openapi};
use crate::{
    Args,
    logic::Service,
    problem::{Problem, reply},
    routes::Visit,
};

pub(super) async fn landing(Visit { gateway, base, .. }: Visit) -> Response {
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
        links
            .push(json!({"rel": "related", "href": href, "type": "text/html", "title": "Console"}));
    }
    reply(&json!({"title": "Plimsoll", "description": "Programs as web services", "links": links}))
}

pub(super) async fn conformance(Visit { gateway, .. }: Visit) -> Response {
    let mut classes = vec!["core", "json", "ogc-process-description", "job-list"];
    classes.extend(gateway.args.free_results.then_some("dismiss"));
    classes.extend(gateway.args.callback_to.first().map(|_| "callback"));
    let class = |name| format!("http://www.opengis.net/spec/ogcapi-processes-1/1.0/conf/{name}");
    reply(&json!({"conformsTo": Vec::from_iter(classes.into_iter().map(class))}))
}

pub(super) async fn list(
    Visit { gateway, base, .. }: Visit,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let asked = Parameters::parse(query.as_deref(), &["limit", "cursor"])?;
    let first = asked.one("cursor").unwrap_or_default().to_owned();
    let known = gateway.registry.now();
    let mut services = known.services.range(first..);
    let page = services.by_ref().take(asked.limit()?);
    let page: Vec<_> = page
        .map(|(_, service)| summary(service, &base, &gateway.args))
        .collect();
    let next = services.next().map(|(name, _)| name.as_str());
    let links = asked.links(&format!("{base}/processes"), next);
    Ok(reply(&json!({"processes": page, "links": links})))
}

pub(super) async fn one(
    Visit { gateway, base, .. }: Visit,
    Named(name): Named<String>,
) -> Result<Response, Problem> {
    let known = gateway.registry.now();
    Ok(reply(&describe(
        known.service(&name)?,
        &base,
        &gateway.args,
    )))
}

fn summary(service: &Service, base: &str, args: &Args) -> Value {
    let own = format!("{base}/processes/{}", service.name);
    let mut controls = vec!["sync-execute", "async-execute"];
    controls.extend(args.free_results.then_some("dismiss"));
    json!({
        "id": service.name,
        "title": service.name,
        "description": service.description.as_deref().unwrap_or_default(),
        "version": service.version(),
        "jobControlOptions": controls,
        "outputTransmission": ["value", "reference"],
        "links": [link(&format!("{RELATIONS}/execute"), format!("{own}/execution")), link("self", own)],
    })
}

pub(crate) fn describe(service: &Service, base: &str, args: &Args) -> Value {
    let inputs = service.inputs.iter().map(|(name, input)| {
        let mut described = json!({
            "title": name,
            "description": input.description.as_deref().unwrap_or_default(),
            "minOccurs": u8::from(input.is_required()),
            "maxOccurs": 1,
            "schema": input.schema(),
        });
        // The standard's word for it, which OpenAPI 3.0 does not allow.
        if input.is_binary() {
            described["schema"]["contentEncoding"] = "base64".into();
        }
        if let Some(exact) = input.exact_schema() {
            described["jsonSchema"] = exact.clone();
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
    let mut described = summary(service, base, args);
    described["inputs"] = inputs.collect::<Map<_, _>>().into();
    described["outputs"] = outputs.collect::<Map<_, _>>().into();
    if !service.returns.is_empty() {
        described["returns"] = json!(service.returns);
    }
    described
}
