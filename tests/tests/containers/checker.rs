//! Checks a recorded history against what Plimsoll promises.

use std::collections::BTreeMap;

use plimsoll_protocol::{FinalState, Finished, JobChange, JobEvent, NodeChange, NodeEvent};

/// Every job prints its own id and succeeds. A call may fail.
#[derive(Default)]
pub(crate) struct History {
    /// The ids whose submit JetStream acknowledged.
    pub(crate) acknowledged: Vec<String>,
    pub(crate) job_events: Vec<JobEvent>,
    pub(crate) node_events: Vec<NodeEvent>,
    /// Each `finished` that a plain subscriber saw, repeats included.
    pub(crate) overheard: Vec<JobEvent>,
    /// Exclusive jobs of which an attempt found another one alive.
    pub(crate) overlaps: Vec<String>,
}

fn outcomes(events: &[JobEvent]) -> impl Iterator<Item = (&str, &Finished)> {
    events.iter().filter_map(|event| match &event.change {
        JobChange::Finished(finished) => Some((event.id.as_str(), &**finished)),
        _ => None,
    })
}

fn is_call((_, outcome): &(&str, &Finished)) -> bool {
    outcome.seq == 0
}

/// Without those of calls, which have no record, and so no promise of one outcome.
fn job_outcomes(events: &[JobEvent]) -> impl Iterator<Item = (&str, &Finished)> {
    outcomes(events).filter(|outcome| !is_call(outcome))
}

impl History {
    pub(crate) fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let mut stored = BTreeMap::new();
        for (id, outcome) in job_outcomes(&self.job_events) {
            if stored.insert(id, outcome).is_some() {
                found.push(format!("{id} finished twice"));
            }
            let is_its_own = outcome.stdout.text().map(str::trim_end) == Some(id);
            if outcome.state != FinalState::Succeeded || !is_its_own {
                found.push(format!("{id} has a wrong outcome: {outcome:?}"));
            }
        }
        let lost = self
            .acknowledged
            .iter()
            .filter(|id| !stored.contains_key(id.as_str()));
        found.extend(lost.map(|id| format!("{id} was lost")));
        let forked =
            job_outcomes(&self.overheard).filter(|(id, seen)| stored.get(id) != Some(seen));
        found.extend(forked.map(|(id, _)| format!("{id} was seen with another outcome")));
        found.extend(
            self.overlaps
                .iter()
                .map(|id| format!("{id} ran twice at once")),
        );
        let calls = outcomes(&self.job_events).filter(is_call);
        let needless = calls.filter(|(_, outcome)| outcome.state == FinalState::Succeeded);
        found.extend(needless.map(|(id, _)| format!("{id} succeeded and left an event")));

        let mut present = BTreeMap::new();
        for NodeEvent {
            node,
            incarnation,
            change,
            ..
        } in &self.node_events
        {
            let in_turn = match change {
                NodeChange::Joined(_) => present.insert(node, incarnation).is_none(),
                NodeChange::Left(_) => present.remove(node) == Some(incarnation),
                _ => true,
            };
            if !in_turn {
                found.push(format!("{node} joined or left out of turn"));
            }
        }
        found
    }
}

#[test]
fn each_kind_of_violation_is_found() {
    use serde_json::{from_value, json};
    let time = "2026-01-01T00:00:00Z";
    let finished = |id: &str, printed: &str, node: &str| -> JobEvent {
        let output = |text: &str| json!({"text": text, "bytes": text.len(), "truncated": false});
        from_value(json!({
            "v": 1, "type": "finished", "time": time, "id": id, "seq": 1, "kind": "echo",
            "state": "succeeded", "exit_code": 0, "node": node, "attempts": 1,
            "stdout": output(printed), "stderr": output(""),
            "usage": {"wall_seconds": 0.0, "cpu_seconds": 0.0, "peak_memory": 0},
        }))
        .unwrap()
    };
    let left = json!({
        "v": 1, "type": "left", "time": time, "node": "n1", "incarnation": "i", "reason": "timeout",
    });
    let good = finished("a", "a", "n1");
    let call = |id: &str, state| {
        let mut event = finished(id, "", "n1");
        if let JobChange::Finished(outcome) = &mut event.change {
            (outcome.seq, outcome.state) = (0, state);
        }
        event
    };
    let history = History {
        acknowledged: ["a", "b", "c"].map(String::from).into(),
        job_events: vec![
            good.clone(),
            good.clone(),
            finished("b", "a", "n1"),
            call("call-1", FinalState::Failed),
            call("call-2", FinalState::Succeeded),
        ],
        node_events: vec![from_value(left).unwrap()],
        overheard: vec![
            good,
            finished("a", "a", "n2"),
            call("call-3", FinalState::Failed),
        ],
        overlaps: vec!["x".into()],
    };
    let expected = [
        "a finished twice",
        "b has a wrong outcome",
        "c was lost",
        "a was seen with another outcome",
        "x ran twice at once",
        "call-2 succeeded and left an event",
        "n1 joined or left out of turn",
    ];
    let found = history.violations();
    let found: Vec<_> = found.iter().filter_map(|v| v.split(':').next()).collect();
    assert_eq!(found, expected);
}
