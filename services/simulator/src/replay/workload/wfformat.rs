//! WfFormat 1.5, in which the WfCommons project records workflows.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Record, Remark, Unreadable};

pub(super) const FIELDS: [&str; 3] = ["runtimeInSeconds", "avgCPU", "memoryInBytes"];

#[derive(Deserialize)]
struct File {
    workflow: Workflow,
}

#[derive(Deserialize)]
struct Workflow {
    specification: Tasks<Specified>,
    execution: Tasks<Executed>,
}

#[derive(Deserialize)]
struct Tasks<T> {
    tasks: Vec<T>,
}

#[derive(Deserialize)]
struct Specified {
    id: String,
    name: String,
    parents: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Executed {
    id: String,
    runtime_in_seconds: Option<f64>,
    #[serde(rename = "avgCPU")]
    avg_cpu: Option<f64>,
    core_count: Option<f64>,
    memory_in_bytes: Option<f64>,
}

impl Executed {
    fn measured(&self) -> [Option<f64>; 3] {
        let cpus = self.avg_cpu.map(|cpu| cpu / 100.0).or(self.core_count);
        [self.runtime_in_seconds, cpus, self.memory_in_bytes]
    }
}

pub(super) fn read(text: &str, remarks: &mut Vec<Remark>) -> Result<Vec<Record>, Unreadable> {
    let workflow = serde_json::from_str::<File>(text)
        .map_err(Unreadable::Json)?
        .workflow;
    let (tasks, executed) = (workflow.specification.tasks, workflow.execution.tasks);
    let has = |figure: fn(&Executed) -> Option<f64>| executed.iter().any(|e| figure(e).is_some());
    if !has(|task| task.avg_cpu) && has(|task| task.core_count) {
        let (missing, used) = (FIELDS[1], "coreCount");
        remarks.push(Remark::StandIn { missing, used });
    }
    let executed: BTreeMap<_, _> = executed.iter().map(|task| (&task.id, task)).collect();
    let fault = |task: &Specified, cause: &str| Unreadable::Task {
        id: task.id.clone(),
        cause: cause.into(),
    };
    let mut indexes = BTreeMap::new();
    for (index, task) in tasks.iter().enumerate() {
        if indexes.insert(&task.id, index).is_some() {
            return Err(fault(task, "is listed twice"));
        }
    }
    let mut records = Vec::new();
    for task in &tasks {
        let parents = task.parents.iter().flatten().map(|parent| {
            let unknown = || fault(task, &format!("has the unknown parent {parent:?}"));
            indexes.get(parent).copied().ok_or_else(unknown)
        });
        let record = Record {
            kind: kind(&task.name).into(),
            measured: executed.get(&task.id).map_or([None; 3], |e| e.measured()),
            parents: parents.collect::<Result<_, _>>()?,
        };
        record.check().map_err(|cause| fault(task, cause))?;
        records.push(record);
    }
    match never_ready(&records) {
        Some(index) => Err(fault(&tasks[index], "waits on a cycle of `parents`")),
        None => Ok(records),
    }
}

fn kind(name: &str) -> &str {
    let without_number = name.trim_end_matches(|c: char| c.is_ascii_digit());
    without_number.strip_suffix("_ID").unwrap_or(name)
}

fn never_ready(records: &[Record]) -> Option<usize> {
    let parents = records.iter().map(|record| record.parents.as_slice());
    let mut graph = crate::replay::arrivals::Graph::new(parents);
    let mut ready = graph.roots();
    while let Some(job) = ready.pop() {
        ready.extend(graph.finish(job));
    }
    graph.first_waiting()
}
