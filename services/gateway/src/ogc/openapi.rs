//! The OpenAPI document: a fixed part, and an operation with typed inputs for each service.

use axum::response::Response;
use serde_json::{Map, Value, json};

use super::{callbacks::MAX_URI, form::REQUEST};
use crate::{
    access::Origin,
    logic::{Input, Service},
    problem::typed,
    routes::Visit,
};

pub(super) const MEDIA_TYPE: &str = "application/vnd.oai.openapi+json;version=3.0";
/// RFC 3339's `date-time`.
const MOMENT: &str = concat!(
    "([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    "|([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)",
    r"[Tt]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?",
    "([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])",
);
const EXECUTION: &str = "/processes/{processID}/execution";

pub(super) async fn document(Visit { gateway, base, .. }: Visit) -> Response {
    let mut api: Value = serde_json::from_str(include_str!("openapi.json")).expect("valid JSON");
    api["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    api["servers"] = json!([{"url": *base}]);
    if gateway.access.needs_token() {
        api["security"] = json!([{"token": []}]);
    }
    let period = format!(r"^({MOMENT}|({MOMENT}|\.\.)?/({MOMENT}|\.\.)?)$");
    api["components"]["schemas"]["period"]["pattern"] = period.into();
    let mut execute = api["components"]["schemas"]["execute"].take();
    if !gateway.args.callback_to.is_empty() {
        let uri = json!({"type": "string", "pattern": on_sites(&gateway.args.callback_to, None), "maxLength": MAX_URI});
        let uris = json!({"successUri": uri, "inProgressUri": uri, "failedUri": uri});
        execute["properties"]["subscriber"] = object(uris, []);
        execute["properties"]["subscriber"]["minProperties"] = 1.into();
        execute["properties"]["subscriber"]["nullable"] = true.into();
    }
    let own = format!(
        "({})?/jobs/[A-Za-z0-9_-]+/results/[A-Za-z0-9_-]+",
        escape(&base)
    );
    let href = json!({"type": "string", "pattern": on_sites(&gateway.args.fetch_from, Some(own))});
    let link = json!({"type": "object", "required": ["href"], "properties": {"href": href}, "additionalProperties": false});
    api["components"]["schemas"]["inputLink"] = link;
    for service in gateway.registry.now().services.values() {
        let path = EXECUTION.replace("{processID}", &service.name);
        let operation = operation(service, &api["paths"][EXECUTION]["post"], &execute);
        api["paths"][path] = json!({"post": operation});
    }
    api["components"]["schemas"]["execute"] = execute;
    typed(MEDIA_TYPE, &api)
}

/// `regex::escape` also escapes `-`, which ECMA-262 does not allow.
fn escape(text: &str) -> String {
    regex::escape(text).replace(r"\-", "-")
}

/// A pattern for the URLs on some sites, and for others that `also` matches.
fn on_sites(sites: &[Origin], also: Option<String>) -> String {
    let rest = "(/[A-Za-z0-9._~!$&'()*+,;=:@%/?-]*)?";
    let each = sites.iter().map(|origin| escape(&origin.site) + rest);
    format!("^({})$", Vec::from_iter(each.chain(also)).join("|"))
}

/// An object with no other members.
fn object<'a>(properties: Value, required: impl IntoIterator<Item = &'a str>) -> Value {
    let mut object =
        json!({"type": "object", "additionalProperties": false, "properties": properties});
    // OpenAPI 3.0 allows no empty list here.
    if let required @ [_, ..] = &Vec::from_iter(required)[..] {
        object["required"] = json!(required);
    }
    object
}

/// An input's schema, with the rules for an argument if it is one.
fn value(service: &Service, name: &str, input: &Input) -> Value {
    let mut schema = input.schema();
    match (service.argument_rule(name), schema["type"].as_str()) {
        (Some(true), Some("integer" | "number")) if schema["minimum"].is_null() => {
            schema["minimum"] = 0.into()
        }
        (Some(leads), Some("string")) if schema["enum"].is_null() && !input.is_json() => {
            let pattern = if leads {
                r"^([^\x00-][^\x00]*)?$"
            } else {
                r"^[^\x00]*$"
            };
            match schema["pattern"].is_null() {
                true => schema["pattern"] = pattern.into(),
                false => schema["allOf"] = json!([{"pattern": pattern}]),
            }
        }
        _ => {}
    }
    schema
}

fn operation(service: &Service, general: &Value, execute: &Value) -> Value {
    let (mut inputs, mut parts) = (Map::new(), Map::new());
    for (name, input) in &service.inputs {
        let value = value(service, name, input);
        let encodings = match input.is_binary() {
            true => json!(["base64", "utf-8", null]),
            false => json!(["utf-8", null]),
        };
        let mut qualified = object(
            json!({
                "value": value, "encoding": {"type": "string", "nullable": true, "enum": encodings},
                "mediaType": {}, "schema": {},
            }),
            ["value"],
        );
        // With any other member, it would be the value itself.
        qualified["additionalProperties"] = (!input.is_json()).into();
        let forms = json!([value, qualified, {"$ref": "#/components/schemas/inputLink"}]);
        inputs.insert(name.clone(), json!({"anyOf": forms}));
        let mut part = match input.is_binary() {
            true => json!({"type": "string", "format": "binary"}),
            false => value,
        };
        // Without an item it would have no part.
        if input.is_array() && input.is_required() && part["minItems"].is_null() {
            part["minItems"] = 1.into();
        }
        // An item alone is the same part as an array of it.
        if input.is_array() && part["minItems"].as_u64() <= Some(1) {
            part = json!({"anyOf": [part, part["items"]]});
        }
        parts.insert(name.clone(), part);
    }
    let required = || {
        service
            .inputs
            .iter()
            .filter(|(_, i)| i.is_required())
            .map(|(name, _)| &**name)
    };
    let mut members = execute["properties"].clone();
    let outputs = service.outputs.iter().map(|(name, output)| {
        let mut wanted = members["outputs"]["additionalProperties"].clone();
        let media_type =
            json!({"type": "string", "nullable": true, "enum": [output.media_type, null]});
        wanted["properties"]["format"] = object(json!({"mediaType": media_type}), []);
        wanted["properties"]["format"]["nullable"] = true.into();
        (name.clone(), wanted)
    });
    members["outputs"] = object(outputs.collect(), []);
    members["inputs"] = object(Map::new().into(), []);
    parts.insert(REQUEST.into(), object(members.clone(), []));
    members["inputs"] = object(inputs.into(), required());
    let as_json = service.inputs.iter().filter(|(_, input)| input.is_json());
    let as_json = (as_json.map(|(name, _)| &**name).chain([REQUEST]))
        .map(|name| (name.into(), json!({"contentType": "application/json"})));

    let mut operation = general.clone();
    operation["operationId"] = format!("execute-{}", service.name).into();
    operation["summary"] = json!(service.description.as_ref().unwrap_or(&service.name));
    operation["requestBody"]["content"] = json!({
        "application/json": {"schema": object(members, required().next().map(|_| "inputs"))},
        "multipart/form-data": {"schema": object(parts.into(), required()), "encoding": as_json.collect::<Map<_, _>>()},
    });
    operation
}
