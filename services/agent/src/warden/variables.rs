//! The variables that a job gets.

use std::{borrow::Cow, collections::BTreeMap};

use plimsoll_wire::{Assignment, Resources};
use rustix::thread::sched_getaffinity;

use super::{Places, Setup};
use crate::{
    logic::SetupId,
    user::{self, User},
};

const BUNDLE: &str = "PLIMSOLL_BUNDLE";
const CPUS: &str = "PLIMSOLL_CPUS";
const MEMORY: &str = "PLIMSOLL_MEMORY";
const THREADS: &str = "OMP_NUM_THREADS";

/// Those that are the same for every job.
#[derive(Clone)]
pub(super) struct Variables {
    common: BTreeMap<String, String>,
    budget: (f64, u64),
    places: Places,
}

impl Variables {
    pub(super) fn new(setup: &Setup, total: Resources) -> Self {
        let name = user::name_of(rustix::process::geteuid().as_raw());
        let mut common = setup.env.clone();
        common.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.clone())));
        let (budget, places) = (Default::default(), setup.places.clone());
        Self {
            common,
            budget,
            places,
        }
        .on_node_of(total)
    }

    pub(super) fn suit(&self, total: Resources) -> bool {
        self.budget == (total.cpus, total.memory)
    }

    pub(super) fn on_node_of(&self, total: Resources) -> Self {
        let mut common = self.common.clone();
        common.insert(CPUS.into(), total.cpus.to_string());
        common.insert(MEMORY.into(), total.memory.to_string());
        // OpenMP knows which cores it may use, but neither a quota nor a budget.
        let threads = total.cpus.ceil() as u32;
        match sched_getaffinity(None).is_ok_and(|cores| threads < cores.count()) {
            true => common.insert(THREADS.into(), threads.to_string()),
            false => common.remove(THREADS),
        };
        let (budget, places) = ((total.cpus, total.memory), self.places.clone());
        Self {
            common,
            budget,
            places,
        }
    }

    /// All but its `TMPDIR`.
    pub(super) fn of<'a>(
        &'a self,
        assignment: &'a Assignment,
        user: Option<&'a User>,
    ) -> BTreeMap<&'a str, Cow<'a, str>> {
        let borrow = |(name, value): (&'a String, &'a String)| (name.as_str(), value.into());
        let launch = &assignment.launch;
        let mut all: BTreeMap<_, _> = self.common.iter().map(borrow).collect();
        if let Some(User { name, home, .. }) = user {
            all.extend([
                ("USER", name.into()),
                ("LOGNAME", name.into()),
                ("HOME", home.into()),
            ]);
        }
        if launch.warm.is_some() {
            // Or what one job prints would stay in a buffer, and come out during another.
            all.insert("PYTHONUNBUFFERED", "1".into());
        } else if SetupId::of(assignment.attempt).is_some() {
            all.extend(launch.cwd.as_deref().map(|folder| (BUNDLE, folder.into())));
        } else {
            // A worker has these in each request.
            all.insert("PLIMSOLL_JOB_ID", Cow::from(assignment.id.as_str()));
            all.insert("PLIMSOLL_ATTEMPT", assignment.number.to_string().into());
        }
        let folder = |bundle| self.places.bundle(bundle).display().to_string().into();
        all.extend(launch.unpacked.map(|bundle| (BUNDLE, folder(bundle))));
        all.extend(launch.cpus.map(|cpus| (CPUS, cpus.to_string().into())));
        all.extend((launch.memory).map(|size| (MEMORY, size.0.to_string().into())));
        all.extend(launch.env.iter().map(borrow));
        all
    }
}
