//! A property of every message on the wire: whatever numbers it has, no service panics or spins.
//!
//! One node's messages, both ways, pass through JSON and have absurd values put in them.

use std::time::Duration;

use fastrand::Rng;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Happening, Message, Part, Plan, Role, Trace, World};
use crate::faults::message::node_index;

const LENGTH: Duration = Duration::from_secs(30);
/// Many times what a sane cluster takes.
const MAX_STEPS: u64 = 300_000;

fn garble_value(value: &mut Value, odds: u32, rng: &mut Rng) {
    let absurd = match value {
        Value::Array(items) => return items.iter_mut().for_each(|v| garble_value(v, odds, rng)),
        Value::Object(fields) => {
            // With these wrong, the rest would never be looked at.
            let spared = ["v", "session", "beat", "serial", "t", "e", "a"];
            let fields = fields.iter_mut().filter(|(n, _)| !spared.contains(&&***n));
            return fields.for_each(|(_, value)| garble_value(value, odds, rng));
        }
        _ if rng.u32(..odds) > 0 => return,
        Value::Number(n) if n.is_f64() => json!([0.0, -1.0, 1e-300, 1e18, 1e308, -1e308]),
        Value::Number(_) => json!([0, 1, u32::MAX, i64::MAX, u64::MAX]),
        Value::Bool(truth) => json!([!*truth]),
        _ => return,
    };
    *value = rng.choice(absurd.as_array().unwrap()).unwrap().clone();
}

fn garble<T: Serialize + DeserializeOwned>(message: &mut T, odds: u32, rng: &mut Rng) {
    let mut value = json!(message);
    garble_value(&mut value, odds, rng);
    if let Ok(garbled) = serde_json::from_value(value) {
        *message = garbled;
    }
}

#[test]
fn no_number_from_or_to_a_node_makes_a_service_panic_or_spin() {
    let runs = std::env::var("NONSENSE_RUNS").map_or(60, |runs| runs.parse().unwrap());
    let panics = |seed: &u64| std::panic::catch_unwind(|| run(*seed)).is_err();
    assert_eq!((0..runs).filter(panics).collect::<Vec<_>>(), [0; 0]);
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(Plan::draw(&mut rng), rng.fork(), Trace::default());
    world.checker.blind = true;
    let (odds, mut steps) = (rng.choice([8, 30, 200]).unwrap(), 0);
    while let Some((at, mut happening)) = world.agenda.pop(LENGTH) {
        if let Happening::Arrival(to, _, message) = &mut happening {
            let rng = &mut rng;
            match message {
                Message::Heartbeat(n, m) if node_index(n) == 0 => garble(m, odds, rng),
                Message::Load(n, m) if node_index(n) == 0 => garble(m, odds, rng),
                Message::Report(n, m) if node_index(n) == 0 => garble(m, odds, rng),
                Message::Orders(m) if *to == Part(Role::Agent, 0) && seed.is_multiple_of(3) => {
                    garble(m, odds, rng);
                }
                _ => {}
            }
        }
        world.now = at;
        let _ = world.happen(happening);
        steps += 1;
        assert!(steps < MAX_STEPS, "still busy after {at:?}");
    }
}
