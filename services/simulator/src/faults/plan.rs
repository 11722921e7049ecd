//! Everything that is decided before a run: the cluster, what its users do, and what goes wrong.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_distributor::logic::{BLOCK, Setting, Settings};
use plimsoll_flow::Control;
use plimsoll_protocol::{JobId, JobSpec};
use plimsoll_wire::{LEVEL, Offer, Resources, Seq};

use super::{
    chance::Chance,
    jetstream::Store,
    line::{Cut, Direction, Noise},
    message::{Part, Role},
    program::GIB,
    serving, workload,
};

#[derive(Debug, Clone)]
pub(super) struct NodeSetup {
    pub offer: Offer,
    /// Whether the kernel kills at the node's memory, where otherwise that is only a budget.
    pub hard_limit: bool,
    /// Every job fails on it at once.
    pub broken: bool,
    /// The run goes on until its last worker has expired.
    pub outlasts_workers: bool,
}

impl NodeSetup {
    pub(super) fn new(cpus: f64, memory: u64, pool: &str) -> Self {
        let offer = Offer {
            capacity: Resources {
                cpus,
                memory,
                disk: 64 * GIB,
            },
            labels: [("pool".into(), pool.into())].into(),
            level: LEVEL,
            ..Offer::default()
        };
        Self {
            offer,
            hard_limit: false,
            broken: false,
            outlasts_workers: false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Setup {
    pub monitors: usize,
    pub distributors: usize,
    pub nodes: Vec<NodeSetup>,
    pub settings: Settings,
    /// What the state bucket has from the start.
    pub stored: Vec<Setting>,

    pub skewed_clocks: bool,
    /// The sequence before the first job's.
    pub last_seq: Seq,
    /// The chance that a part takes a moment to act on a message, so that several share a turn.
    pub sluggishness: f64,
}

#[derive(Debug, Clone)]
pub(super) enum Step {
    Submit(String),
    /// It has an id, by which its caller asks after it.
    Call(Box<JobSpec>),
    /// So many workers for this job.
    Keep(Box<JobSpec>, u32),
    Cancel(JobId),
    /// A user drains a node, caps a kind or limits an owner, or lifts that. All are lifted when the faults end.
    Set(Setting),
    /// The stream of node events forgets all its events, as it does after a month.
    AgeOut,
    /// The jobs stream loses so many of its last writes, and gives out their sequences again.
    LoseTail(usize),
    /// The job events all make way for others, and the batches' logs all but their last pages.
    Forget,
    /// With how long it lasts.
    Fault(Part, Fault, Duration),
    /// The same, for whichever monitor or distributor has led last.
    StrikeLeader(Role, Fault, Duration),
    /// A store answers nothing, as during an election. With `applies`, requests still take effect.
    Outage {
        store: Store,
        applies: bool,
        length: Duration,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    Noise(Noise),
    Cut(Cut),
    /// Some of its writes land long after their timeout, while all else goes well.
    LateWrites,
    Pause,
    Crash,
    /// The pause falls after the part has decided something, and before it acts on it.
    PauseMidTurn,
    /// It dies with only some of what it has decided done.
    CrashMidTurn,
    /// It never comes back.
    Death,
    /// SIGTERM.
    Shutdown,
    WardenDies,
    /// Others take this share of a node's memory.
    Crowd(f64),
    WallClockStep,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub setup: Setup,
    pub steps: Vec<(Duration, Step)>,
}

/// Where a run's faults fall. Narrow runs reach the corners that broad ones rush past.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Focus {
    Everything,
    Distributors,
    Monitors,
    /// All but one, whose jobs show whether trouble stays local.
    Nodes,
}

impl Plan {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        use Focus::{Distributors, Everything, Monitors, Nodes};
        let seed = rng.get_seed();
        let focus = rng.pick(&[
            Everything,
            Everything,
            Everything,
            Distributors,
            Distributors,
            Monitors,
            Nodes,
            Nodes,
        ]);
        let mut setup = draw_setup(rng);
        let seconds = rng.pick(&[6.0, 12.0, 24.0]);
        let mut steps = workload::draw(rng, &setup, seconds);
        let busy: Vec<Duration> = steps.iter().map(|(at, _)| *at).collect();
        for _ in 0..rng.u32(3..=3 * seconds as u32 / 2) {
            // Most faults come while something is going on.
            let at = match rng.chance(0.6) {
                true => rng.pick(&busy) + rng.between(0.0, 0.02),
                false => rng.between(0.0, seconds),
            };
            steps.extend(draw_faults(rng, &setup, focus).into_iter().map(|s| (at, s)));
        }
        // Never the largest node: a job that outgrew the others would wait an hour for it.
        if let [first, .., last] = &setup.nodes[..]
            && first.offer.capacity.memory >= last.offer.capacity.memory
            && rng.chance(0.2)
        {
            let node = Part(Role::Agent, setup.nodes.len() - 1);
            let at = rng.pick(&steps.iter().map(|(at, _)| *at).collect::<Vec<_>>());
            steps.push((at, Step::Fault(node, Fault::Death, Duration::ZERO)));
        }
        while focus != Nodes && rng.chance(0.3) {
            let spread = rng.pick(&[0.002, 1.5, 4.0]);
            let at = rng.pick(&busy) + rng.between(0.0, spread);
            let writes = rng.pick(&[2, 8, 20, 1000]);
            steps.push((
                at,
                rng.pick(&[Some(writes), Some(writes), None])
                    .map_or(Step::Forget, Step::LoseTail),
            ));
        }
        if focus == Nodes {
            setup.settings.max_queued = Settings::default().max_queued;
            setup
                .nodes
                .push(NodeSetup::new(64.0, 16 * GIB, workload::BYSTANDERS));
            steps.extend(workload::canaries(rng, seconds));
        }
        serving::add(seed, &mut setup, &mut steps);
        super::bundles::add(seed, &mut steps);
        super::owners::add(seed, &mut setup, &mut steps);
        if rng.chance(0.1) {
            let settled = Duration::from_secs(1);
            steps.iter_mut().for_each(|(at, _)| *at += settled);
            steps.insert(0, (settled, Step::AgeOut));
        }
        Self { setup, steps }
    }
}

fn draw_setup(rng: &mut Rng) -> Setup {
    let node = |rng: &mut Rng| {
        let (cpus, memory) = (rng.pick(&[1.0, 2.0, 4.0]), rng.pick(&[16, 16, 32]) * GIB);
        let mut node = NodeSetup::new(cpus, memory, workload::GENERAL);
        node.offer.max_jobs = rng.pick(&[None, None, None, Some(1), Some(3)]);
        (node.hard_limit, node.broken) = (rng.bool(), rng.chance(0.03));
        node
    };
    let defaults = Settings::default();
    Setup {
        monitors: rng.pick(&[1, 2]),
        distributors: rng.pick(&[1, 2, 2, 3]),
        nodes: (0..rng.pick(&[1, 2, 2, 3, 3, 4]))
            .map(|_| node(rng))
            .collect(),
        settings: Settings {
            control: rng.pick(&[Control::Hpcc, Control::Dcqcn]),
            exclusive_lease: Duration::from_secs(rng.pick(&[2, 4, 4, 8, 8, 60])),
            max_job_bytes: workload::MAX_JOB_BYTES,
            max_queued: rng.pick(&[4, defaults.max_queued, defaults.max_queued]),
            cache_bytes: rng.pick(&[0, 5000, defaults.cache_bytes]),
            max_kinds: rng.pick(&[2, defaults.max_kinds]),
            ..defaults
        },
        stored: Vec::new(),

        skewed_clocks: rng.chance(0.75),
        last_seq: rng.pick(&[0, BLOCK - 10]),
        sluggishness: rng.pick(&[0.0, 0.0, 0.3]),
    }
}

/// One fault, or several that strike together.
fn draw_faults(rng: &mut Rng, setup: &Setup, focus: Focus) -> Vec<Step> {
    let longest = rng.pick(&[0.3, 4.0, 6.0, 8.0, 16.0]);
    let length = rng.between(0.01, longest);
    let roles: &[Role] = match focus {
        Focus::Everything => &[Role::Monitor, Role::Distributor, Role::Agent, Role::Agent],
        Focus::Distributors => &[Role::Distributor],
        Focus::Monitors => &[Role::Monitor, Role::Monitor, Role::Agent],
        Focus::Nodes => &[Role::Agent],
    };
    if focus != Focus::Nodes && rng.chance(0.15) {
        let stores = [
            Store::Jobs,
            Store::Queue,
            Store::State,
            Store::JobEvents,
            Store::Batches,
            Store::NodeEvents,
        ];
        let (store, applies, all) = (rng.pick(&stores), rng.bool(), rng.chance(0.25));
        let struck = stores.into_iter().filter(|other| all || *other == store);
        return struck
            .map(|store| Step::Outage {
                store,
                applies,
                length,
            })
            .collect();
    }
    let role = rng.pick(roles);
    let count = match role {
        Role::Monitor => setup.monitors,
        Role::Distributor => setup.distributors,
        Role::Agent | Role::Machine => setup.nodes.len(),
    };
    let (fault, one, all) = (
        draw_fault(rng, role),
        rng.u32(..count as u32) as usize,
        rng.chance(0.1),
    );
    if role != Role::Agent && !all && rng.chance(0.6) {
        return vec![Step::StrikeLeader(role, fault, length)];
    }
    let struck = (0..count).filter(|index| all || *index == one);
    struck
        .map(|index| Step::Fault(Part(role, index), fault, length))
        .collect()
}

fn draw_fault(rng: &mut Rng, role: Role) -> Fault {
    match rng.u32(..17) {
        0..3 => Fault::Noise(Noise {
            loss: rng.pick(&[0.0, 0.02, 0.1, 0.4]),
            repeat: rng.pick(&[0.0, 0.2]),
            stall: rng.pick(&[0.0, 0.02, 0.15]),
            jitter: rng.pick(&[0.002, 0.05, 0.4]),
        }),
        3..7 => Fault::Cut(rng.pick(&[
            Cut::Both,
            Cut::Buffering,
            Cut::Only(Direction::In),
            Cut::Only(Direction::Out),
        ])),
        7 => Fault::Pause,
        8..10 => Fault::PauseMidTurn,
        10 => Fault::Crash,
        11 => Fault::CrashMidTurn,
        12 => Fault::WallClockStep,
        13 => Fault::Shutdown,
        _ if role != Role::Agent => Fault::LateWrites,
        14 => Fault::WardenDies,
        15 => Fault::Cut(Cut::Both),
        _ => Fault::Crowd(rng.pick(&[0.3, 0.7, 0.95])),
    }
}
