//! The services: their versions, their workers and their traffic.

use axum::response::Response;
use serde_json::{Value, json};

use super::{is_operator, is_stranger};
use crate::{
    Gateway,
    access::Caller,
    logic::Service,
    metrics::soon,
    ogc::Named,
    problem::{Problem, reply},
    registry::Snapshot,
    routes::Visit,
};

/// Samples from one point of a chart to the next, in the list and on a service's page.
const STRIDES: (usize, usize) = (3, 1);
/// Nobody reads a longer table.
const WORKERS: usize = 100;

pub(super) async fn list(
    Visit {
        gateway, caller, ..
    }: Visit,
) -> Response {
    let registry = gateway.registry.now();
    let services = registry.services.values();
    let services = services.map(|it| outline(&gateway, &caller, &registry, it, STRIDES.0));
    reply(&json!({"services": services.collect::<Vec<_>>()}))
}

pub(super) async fn one(
    Visit {
        gateway, caller, ..
    }: Visit,
    Named(name): Named<String>,
) -> Result<Response, Problem> {
    let registry = gateway.registry.now();
    let service = registry.service(&name)?;
    let mut shown = outline(&gateway, &caller, &registry, service, STRIDES.1);
    let versions = registry.deployed.get(&name).into_iter();
    let versions = versions.flat_map(|it| &it.versions).map(|it| {
        let mut shown = json!({"number": it.number, "label": it.label, "deployed": it.deployed});
        if is_operator(&caller) {
            shown["by"] = json!(it.by);
        }
        shown
    });
    shown["versions"] = versions.collect();
    if service.base.warm && !is_stranger(&caller) {
        shown["workers"] = json!(workers(&gateway, &name).await);
    }
    Ok(reply(&shown))
}

fn outline(
    gateway: &Gateway,
    caller: &Caller,
    registry: &Snapshot,
    service: &Service,
    stride: usize,
) -> Value {
    let mut shown = json!({
        "name": service.name, "description": service.description, "version": service.version(),
        "live": registry.deployed.get(&service.name).and_then(|it| it.live),
        "warm": service.base.warm,
    });
    if !is_stranger(caller) {
        shown["traffic"] = json!(gateway.console.history.traffic(&service.name, stride));
    }
    shown
}

async fn workers(gateway: &Gateway, service: &str) -> Option<Vec<Value>> {
    let ask = soon(gateway.client().ok()?.workers());
    let all = gateway.console.workers.or(ask).await;
    let its = all.as_deref()?.iter().filter(|it| it.kind == service);
    let shown = its.take(WORKERS).map(|it| {
        json!({
            "node": it.node, "state": it.state, "memory": it.memory,
            "jobs": it.jobs, "seconds": it.seconds,
        })
    });
    Some(shown.collect())
}
