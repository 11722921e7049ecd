//! When each job is submitted: as soon as its parents have finished, in an order that a seed picks.

use super::workload::Job;

/// Which jobs wait for which.
#[derive(Debug)]
pub(super) struct Graph {
    children: Vec<Vec<usize>>,
    unfinished_parents: Vec<usize>,
}

impl Graph {
    pub(super) fn new<'a>(parents: impl ExactSizeIterator<Item = &'a [usize]>) -> Self {
        let mut children = vec![Vec::new(); parents.len()];
        let mut unfinished_parents = Vec::new();
        for (job, parents) in parents.enumerate() {
            parents.iter().for_each(|at| children[*at].push(job));
            unfinished_parents.push(parents.len());
        }
        Self {
            children,
            unfinished_parents,
        }
    }

    pub(super) fn roots(&self) -> Vec<usize> {
        let jobs = 0..self.children.len();
        jobs.filter(|job| self.unfinished_parents[*job] == 0)
            .collect()
    }

    /// Returns the jobs for which this was the last unfinished parent.
    pub(super) fn finish(&mut self, job: usize) -> Vec<usize> {
        let mut children = std::mem::take(&mut self.children[job]);
        children.retain(|child| {
            self.unfinished_parents[*child] -= 1;
            self.unfinished_parents[*child] == 0
        });
        children
    }

    pub(super) fn first_waiting(&self) -> Option<usize> {
        self.unfinished_parents.iter().position(|count| *count > 0)
    }
}

#[derive(Debug)]
pub(super) struct Arrivals {
    graph: Graph,
    /// A job that fits no node counts as over as soon as it is ready, so that its children run.
    fits: Vec<bool>,
    ready: Vec<usize>,
    unfinished: usize,
    random: fastrand::Rng,
}

impl Arrivals {
    pub(super) fn new(jobs: &[Job], node_memory: f64, seed: u64) -> Self {
        let graph = Graph::new(jobs.iter().map(|job| job.parents.as_slice()));
        let roots = graph.roots();
        let mut arrivals = Self {
            graph,
            fits: jobs.iter().map(|j| j.peak_memory <= node_memory).collect(),
            ready: Vec::new(),
            unfinished: 0,
            random: fastrand::Rng::with_seed(seed),
        };
        arrivals.unfinished = jobs.len() - arrivals.left_out();
        arrivals.release(roots);
        arrivals
    }

    pub(super) fn left_out(&self) -> usize {
        self.fits.iter().filter(|fits| !**fits).count()
    }

    pub(super) fn are_over(&self) -> bool {
        self.unfinished == 0
    }

    /// The next job to submit.
    pub(super) fn take(&mut self) -> Option<usize> {
        let at = self.random.choice(0..self.ready.len())?;
        Some(self.ready.swap_remove(at))
    }

    pub(super) fn finish(&mut self, job: usize) {
        self.unfinished -= 1;
        let children = self.graph.finish(job);
        self.release(children);
    }

    fn release(&mut self, mut jobs: Vec<usize>) {
        while let Some(job) = jobs.pop() {
            match self.fits[job] {
                true => self.ready.push(job),
                false => jobs.extend(self.graph.finish(job)),
            }
        }
    }
}
