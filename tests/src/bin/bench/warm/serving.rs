//! A warm service through the gateway, against the same function in FastAPI and LitServe.

use plimsoll_tests::Web;

use super::{
    echo_service, echoes, embedding_gateway, inputs,
    peer::Peer,
    wrk::{self, Load},
};
use crate::{
    figures::{Spread, at_least, at_most},
    gateway::with_key,
    peers::default_node,
};

pub(crate) const ROUNDS: usize = 9;
/// Of each server in each round, and once before them, which is not counted.
const TURN_SECONDS: u32 = 2;

pub(crate) async fn minilm(rounds: usize) -> bool {
    let cluster = default_node().await;
    let gateway = embedding_gateway(&cluster).await;
    let fastapi = Peer::fastapi_with_model(&cluster).await;
    let vector = async |web: &Web| web.call("embed", inputs()).await.is(200).json();
    assert_eq!(vector(&gateway).await, vector(&fastapi.web).await);

    let servers = [("Plimsoll", &gateway), ("FastAPI", &fastapi.web)];
    let [ours, theirs] = medians(servers, "embed", rounds).await;
    let is_quick = at_most("Plimsoll's median over FastAPI's", ours / theirs, 1.2);
    let [ours, theirs] = rates(servers, "embed", 8, rounds).await;
    is_quick & at_least("Plimsoll's rate over FastAPI's", ours / theirs, 0.9)
}

pub(crate) async fn call_rate(rounds: usize) -> bool {
    let [ours, fastapi, usual, fast] =
        with_echoes(async |servers| rates(servers, "echo", 32, rounds).await).await;
    at_least("Plimsoll over FastAPI", ours / fastapi, 1.0)
        & at_least("over the better LitServe", ours / usual.max(fast), 3.0)
}

pub(crate) async fn call_latency(rounds: usize) -> bool {
    let [ours, _, usual, fast] =
        with_echoes(async |servers| medians(servers, "echo", rounds).await).await;
    at_most(
        "Plimsoll over the better LitServe",
        ours / usual.min(fast),
        1.0,
    )
}

type Servers<'a, const N: usize> = [(&'a str, &'a Web); N];

async fn with_echoes<T>(measure: impl AsyncFnOnce(Servers<4>) -> T) -> T {
    let cluster = default_node().await;
    let services = echo_service(&cluster, "echo", &[]);
    let gateway = with_key(&cluster, &services, &[]).await;
    let (fastapi, usual, fast) = tokio::join!(
        Peer::fastapi(&cluster),
        Peer::litserve(&cluster, "usual"),
        Peer::litserve(&cluster, "fast")
    );
    let servers = [
        ("Plimsoll", &gateway),
        ("FastAPI", &fastapi.web),
        ("LitServe", &usual.web),
        // Its makers advise this for high rates, but it is not always the faster.
        ("LitServe with fast_queue", &fast.web),
    ];
    for (name, web) in servers {
        assert!(echoes(web, "echo").await, "{name} gave a wrong answer");
    }
    measure(servers).await
}

/// Prints and returns each server's median time for one caller.
async fn medians<const N: usize>(
    servers: Servers<'_, N>,
    service: &str,
    rounds: usize,
) -> [f64; N] {
    let times = in_turns(servers, service, 1, rounds, |load| load.median_ms).await;
    for ((name, _), times) in servers.iter().zip(&times) {
        println!("{name}, one caller: a median of {times:.3} ms");
    }
    times.map(|times| times.median())
}

/// Prints and returns each server's rate.
async fn rates<const N: usize>(
    servers: Servers<'_, N>,
    service: &str,
    callers: u32,
    rounds: usize,
) -> [f64; N] {
    let rates = in_turns(servers, service, callers, rounds, |load| load.rate).await;
    for ((name, _), rates) in servers.iter().zip(&rates) {
        println!("{name}, {callers} callers: {rates} calls a second");
    }
    rates.map(|rates| rates.median())
}

/// Short turns, since the machine's speed drifts.
async fn in_turns<const N: usize>(
    servers: Servers<'_, N>,
    service: &str,
    callers: u32,
    rounds: usize,
    figure: fn(Load) -> f64,
) -> [Spread; N] {
    let mut spreads = servers.map(|_| Spread::default());
    for round in 0..=rounds {
        for ((_, web), spread) in servers.iter().zip(&mut spreads) {
            let load = wrk::load(web, service, callers, TURN_SECONDS).await;
            if round > 0 {
                spread.add(figure(load));
            }
        }
    }
    spreads
}
