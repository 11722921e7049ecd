//! Where a part runs: its starts and ends, its timer, and its turns.

use std::{mem, time::Duration};

use super::{Happening, World};
use crate::faults::{
    chance::Chance,
    check::Violation,
    clock::Clock,
    line::Line,
    message::{Deed, Message, Part, Role},
    parts::{AgentDriver, DistributorDriver, Machine, MonitorDriver, Process, Service, Turn},
    plan::Fault,
};

/// A timer that is already due rings this much later, as the runtime's does.
const TICK: Duration = Duration::from_millis(1);
/// How long a supervisor takes to start a part that exited by itself.
const RESTART: Duration = Duration::from_millis(500);

pub(super) struct Host {
    pub process: Option<Box<dyn Process>>,
    /// Counts its starts.
    pub life: u32,
    pub clock: Clock,
    pub line: Line,
    timer: Option<Duration>,
    pause: Option<Pause>,
    /// Strikes in the next turn that does something worth interrupting, and lasts so long.
    pub trap: Option<(Fault, Duration)>,
    /// It is not started again before this.
    pub down_until: Duration,
    /// It is not started again at all.
    pub dead: bool,
}

#[derive(Default)]
struct Pause {
    until: Duration,
    undone: Vec<Deed>,
    unread: Vec<Message>,
}

impl Host {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            process: None,
            life: 0,
            clock,
            line: Line::default(),
            timer: None,
            pause: None,
            trap: None,
            down_until: Duration::ZERO,
            dead: false,
        }
    }
}

impl World<'_> {
    pub(super) fn start(&mut self, part: Part) {
        if self.host(part).dead {
            return;
        }
        let (Part(role, index), life) = (part, self.host(part).life + 1);
        let process: Box<dyn Process> = match role {
            Role::Monitor => Box::new(Service::<MonitorDriver>::new(part, life, ())),
            Role::Distributor => Box::new(Service::<DistributorDriver>::new(
                part,
                life,
                self.setup.clone(),
            )),
            Role::Agent => {
                let offer = self.setup.nodes[index].offer.clone();
                Box::new(AgentDriver::new(index, life, self.rng.chance(0.7), offer))
            }
            Role::Machine => Box::new(Machine::new(index, self.setup.nodes[index].clone())),
        };
        self.trace
            .note(self.now, part, format_args!("starts, life {life}"));
        let host = self.host(part);
        (host.process, host.life) = (Some(process), life);
        let at = self.now + self.rng.between(0.0, 0.005);
        self.set_timer(part, at);
    }

    pub(super) fn exit(&mut self, part: Part) {
        let now = self.now;
        let host = self.host(part);
        if host.process.take().is_none() {
            return;
        }
        (host.timer, host.pause) = (None, None);
        let back = if host.down_until > now {
            host.down_until.max(now + TICK)
        } else {
            now + RESTART
        };
        self.trace.note(now, part, format_args!("is gone"));
        self.agenda.push(back, Happening::Start(part));
        self.troubled_until = self.troubled_until.max(back);
        if part.0 == Role::Agent {
            self.pipe(Part(Role::Machine, part.1), Message::WardenDies);
        }
    }

    pub(super) fn pause(&mut self, part: Part, length: Duration, undone: Vec<Deed>) {
        let until = self.now + length;
        let host = self.host(part);
        if host.process.is_some() {
            let pause = host.pause.get_or_insert_default();
            pause.until = until;
            pause.undone.extend(undone);
            self.agenda.push(until, Happening::Resume(part));
            self.troubled_until = self.troubled_until.max(until);
        }
    }

    pub(super) fn resume(&mut self, part: Part) -> Result<(), Violation> {
        let now = self.now;
        let Some(pause) = self.host(part).pause.take_if(|pause| pause.until <= now) else {
            return Ok(());
        };
        self.trace.note(now, part, format_args!("wakes"));
        self.perform(part, pause.undone)?;
        // It may see to its timers before it reads what has come.
        if self.rng.bool() {
            self.turn(part, None, true)?;
        }
        for message in pause.unread {
            let acts = self.rng.chance(0.2);
            self.turn(part, Some(message), acts)?;
        }
        self.turn(part, None, true)
    }

    pub(super) fn arrive(
        &mut self,
        part: Part,
        life: Option<u32>,
        message: Message,
    ) -> Result<(), Violation> {
        if life.is_some_and(|life| life != self.host(part).life) {
            return Ok(());
        }
        let sluggish = part.0 != Role::Machine && self.rng.chance(self.setup.sluggishness);
        if sluggish {
            self.set_timer(part, self.now + TICK);
        }
        self.turn(part, Some(message), !sluggish)
    }

    pub(super) fn ring(&mut self, part: Part) -> Result<(), Violation> {
        let now = self.now;
        match self.host(part).timer.take_if(|at| *at == now) {
            Some(_) => self.turn(part, None, true),
            None => Ok(()),
        }
    }

    /// A timer is only ever brought forward: waking early does no harm.
    fn set_timer(&mut self, part: Part, at: Duration) {
        let timer = &mut self.host(part).timer;
        if timer.is_none_or(|set| at < set) {
            *timer = Some(at);
            self.agenda.push(at, Happening::Timer(part));
        }
    }

    fn turn(&mut self, part: Part, message: Option<Message>, acts: bool) -> Result<(), Violation> {
        let now = self.now;
        let host = &mut self.hosts[part.0 as usize][part.1];
        let Some(process) = &mut host.process else {
            return Ok(());
        };
        if let Some(pause) = &mut host.pause {
            pause.unread.extend(message);
            return Ok(());
        }
        let mut turn = Turn {
            part,
            now: host.clock.read(now),
            wall: host.clock.wall(now),
            deeds: Vec::new(),
        };
        if let Some(message) = message {
            if process.is_subscribed() {
                self.trace.received(now, part, &message);
                self.checker.received(now, part, &message)?;
            }
            process.receive(&mut turn, message);
        }
        if acts {
            process.act(&mut turn);
            if let Some(timeout) = process.next_timeout(turn.now) {
                let at = host.clock.reaches(timeout);
                self.set_timer(part, if at > now { at } else { now + TICK });
            }
        }
        self.spring_trap(part, turn.deeds)
    }

    /// Does a turn's deeds, or only the first few if a fault lies in wait.
    fn spring_trap(&mut self, part: Part, mut deeds: Vec<Deed>) -> Result<(), Violation> {
        let trap = self
            .host(part)
            .trap
            .take_if(|_| deeds.iter().any(Deed::is_weighty));
        let Some((fault, length)) = trap else {
            return self.perform(part, deeds);
        };
        let undone = deeds.split_off(self.rng.u32(..deeds.len() as u32) as usize);
        self.perform(part, mem::take(&mut deeds))?;
        self.trace.note(
            self.now,
            part,
            format_args!("is struck with {} things undone", undone.len()),
        );
        match fault {
            Fault::PauseMidTurn => self.pause(part, length, undone),
            _ => self.crash(part, length),
        }
        Ok(())
    }
}
