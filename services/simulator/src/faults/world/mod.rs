//! One simulated cluster: its hosts, its store, and the passing of time.

mod callers;
mod host;
mod network;
#[cfg(test)]
mod nonsense;
mod trouble;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use plimsoll_distributor::logic::{Repair, Setting};

use self::host::Host;
use super::{
    agenda::Agenda,
    check::{Checker, Violation, violation},
    clock::Clock,
    jetstream::{JetStream, Store},
    message::{Call, Message, Part, Role, Rpc},
    plan::{Plan, Setup, Step},
    tally::{Digest, Tally},
    trace::Trace,
};

/// How often a healed cluster is searched for anything left over. Longer than between load samples.
const LOOK_EVERY: Duration = Duration::from_millis(750);
/// Enough for the largest workload to run one job at a time.
const LONGEST_RUN: Duration = Duration::from_secs(1500);
/// How long a worker stays without a job.
const IDLE_HOUR: Duration = Duration::from_secs(3600);
/// Only parts that keep each other busy while no time passes get this far.
const MAX_STEPS: u64 = 5_000_000;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all are arrivals")]
enum Happening {
    Step(Step),
    /// With a life, only that one gets it.
    Arrival(Part, Option<u32>, Message),
    /// A request reaches JetStream. Its caller waits until the time given.
    Request(Part, u32, Box<Rpc>, Duration),
    CheckCall(Arc<Call>),
    Timer(Part),
    Resume(Part),
    Start(Part),
}

pub(super) struct World<'a> {
    now: Duration,
    rng: Rng,
    setup: Setup,
    agenda: Agenda<Happening>,
    /// By role, then by index.
    hosts: [Vec<Host>; 4],
    /// Whether requests still take effect, and until when.
    outages: BTreeMap<Store, (bool, Duration)>,
    /// Until then a step, a fault or a late request may still come.
    troubled_until: Duration,
    /// What undoes each drain and cap of the run.
    lifts: Vec<Setting>,
    /// Those who have had no answer yet.
    callers: BTreeSet<u64>,
    checker: Checker,
    trace: Trace<'a>,
    pub jetstream: JetStream,
    pub tally: Tally,
    pub digest: Digest,
}

impl<'a> World<'a> {
    pub(super) fn new(Plan { setup, steps }: Plan, mut rng: Rng, trace: Trace<'a>) -> Self {
        let mut clocks = |count| {
            let clock = |_| match setup.skewed_clocks {
                true => Clock::skewed(&mut rng),
                false => Clock::exact(),
            };
            (0..count).map(clock).map(Host::new).collect::<Vec<_>>()
        };
        let [monitors, distributors, agents] =
            [setup.monitors, setup.distributors, setup.nodes.len()].map(&mut clocks);
        let machines = agents.iter().map(|agent| Host::new(agent.clock)).collect();
        let mut world = Self {
            now: Duration::ZERO,
            rng,
            agenda: Agenda::new(),
            hosts: [monitors, distributors, agents, machines],
            outages: BTreeMap::new(),
            troubled_until: Duration::ZERO,
            lifts: Vec::new(),
            callers: BTreeSet::new(),
            checker: Checker::new(&setup),
            trace,
            jetstream: JetStream::default(),
            tally: Tally::default(),
            digest: Digest::default(),
            setup,
        };
        world.jetstream.state.settings = world.setup.stored.clone();
        // A later start lets a few jobs span two blocks.
        (world.jetstream.jobs).repair(Repair::Advance(world.setup.last_seq + 1));
        for part in world.parts().collect::<Vec<_>>() {
            world.agenda.push(Duration::ZERO, Happening::Start(part));
        }
        for (at, step) in steps {
            world.troubled_until = world.troubled_until.max(at);
            world.agenda.push(at, Happening::Step(step));
        }
        world
    }

    pub(super) fn now(&self) -> Duration {
        self.now
    }

    /// Goes through the plan, lets every fault end, and waits until nothing is left.
    pub(super) fn run(&mut self) -> Result<(), Violation> {
        let is_long = self.setup.nodes.iter().any(|node| node.outlasts_workers);
        let longest = LONGEST_RUN + IDLE_HOUR * u32::from(is_long);
        let mut was_clean = false;
        loop {
            self.run_until(self.troubled_until.max(self.now + LOOK_EVERY))?;
            if self.now < self.troubled_until {
                was_clean = false;
                continue;
            }
            match self.leftovers() {
                None if was_clean => return Ok(()),
                None => was_clean = true,
                Some(left) if self.now > longest => {
                    return violation("everything ends once the faults do", left);
                }
                Some(_) => was_clean = false,
            }
            for lift in self.lifts.clone() {
                self.broadcast(Role::Distributor, self.now, Message::Set(lift));
            }
        }
    }

    fn run_until(&mut self, limit: Duration) -> Result<(), Violation> {
        while let Some((at, happening)) = self.agenda.pop(limit) {
            self.now = at;
            self.tally.steps += 1;
            if self.tally.steps > MAX_STEPS {
                return violation(
                    "everything is bounded",
                    format!("still busy with {happening:?}"),
                );
            }
            self.digest.add(at.as_nanos() as u64);
            self.happen(happening)?;
        }
        self.now = limit;
        Ok(())
    }

    fn happen(&mut self, happening: Happening) -> Result<(), Violation> {
        match happening {
            Happening::Step(step) => self.take_step(step),
            Happening::Arrival(part, life, message) => self.arrive(part, life, message)?,
            Happening::Request(part, life, rpc, until) => self.serve(part, life, rpc, until)?,
            Happening::CheckCall(call) => self.ask(call, Message::CheckCall),
            Happening::Timer(part) => self.ring(part)?,
            Happening::Resume(part) => self.resume(part)?,
            Happening::Start(part) => self.start(part),
        }
        Ok(())
    }

    fn leftovers(&self) -> Option<String> {
        let leftover = |part: Part| {
            let process = self.hosts[part.0 as usize][part.1].process.as_ref()?;
            process.leftovers().map(|what| format!("{part} {what}"))
        };
        let unread = || {
            self.jetstream
                .jobs
                .messages
                .keys()
                .next()
                .map(|seq| format!("the jobs stream still has message {seq}"))
        };
        let record = || {
            self.jetstream
                .bucket
                .keys()
                .flatten()
                .next()
                .map(|seq| format!("the bucket still has the record of job {seq}"))
        };
        let miscounted = || {
            (self.jetstream.epochs.len() == 1).then_some(())?;
            self.checker.miscounted(self.jetstream.state.usage.values())
        };
        let is_closed = !self.jetstream.jobs.takes_submits(self.now);
        let closed = is_closed.then(|| "the jobs stream takes no submits".into());
        let caller = (self.callers.first()).map(|number| format!("caller {number} has no answer"));
        let open = self.checker.unfinished().or(caller).or(closed);
        open.or_else(unread)
            .or_else(record)
            .or_else(|| self.parts().find_map(leftover))
            .or_else(miscounted)
    }

    fn parts(&self) -> impl Iterator<Item = Part> {
        let roles = [Role::Machine, Role::Agent, Role::Monitor, Role::Distributor];
        roles.into_iter().flat_map(|role| {
            (0..self.hosts[role as usize].len()).map(move |index| Part(role, index))
        })
    }

    fn host(&mut self, part: Part) -> &mut Host {
        &mut self.hosts[part.0 as usize][part.1]
    }
}
