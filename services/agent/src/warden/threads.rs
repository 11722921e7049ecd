//! Threads for whatever may block, so that the warden's loop never does.
//!
//! They never end, because the jobs that a thread started would die with it.

use std::{
    collections::VecDeque,
    io,
    os::fd::OwnedFd,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use plimsoll_flow::Moment;
use rustix::event::{EventfdFlags, eventfd};

/// When no thread has come free for this long, they are taken to hang, and more are started.
const STALL: Duration = Duration::from_millis(25);
/// A start that hangs blocks a thread, and every attempt's start may hang.
const MAX_THREADS: usize = 2 * crate::logic::MAX_RUNNING as usize;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    idle: usize,
    /// When a task was last taken, or first had to wait.
    moved: Moment,
}

pub(super) struct Threads {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    threads: usize,
    /// This many are started as soon as there is work for them.
    usual: usize,
}

impl Threads {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            shared: Arc::default(),
            threads: 0,
            usual: cores.clamp(2, 16),
        }
    }

    pub(super) fn run(&mut self, now: Moment, task: impl FnOnce() + Send + 'static) {
        let mut queue = lock(&self.shared.0);
        if queue.tasks.is_empty() {
            queue.moved = now;
        }
        queue.tasks.push_back(Box::new(task));
        let (any_idle, too_few) = (queue.idle > 0, queue.idle < queue.tasks.len());
        drop(queue);
        if any_idle {
            self.shared.1.notify_one();
        }
        if too_few && self.threads < self.usual {
            self.add_thread();
        }
    }

    /// Adds threads if tasks are stuck. Returns when to call this again.
    pub(super) fn unstall(&mut self, now: Moment) -> Option<Moment> {
        let mut queue = lock(&self.shared.0);
        let unserved = queue.tasks.len().checked_sub(queue.idle + 1)? + 1;
        if now < queue.moved + STALL {
            return Some(queue.moved + STALL);
        }
        queue.moved = now;
        drop(queue);
        for _ in 0..unserved
            .min(self.threads.max(1))
            .min(MAX_THREADS - self.threads)
        {
            self.add_thread();
        }
        Some(now + STALL)
    }

    fn add_thread(&mut self) {
        let shared = self.shared.clone();
        let work = move || {
            loop {
                let mut queue = lock(&shared.0);
                queue.idle += 1;
                let woken = shared.1.wait_while(queue, |queue| queue.tasks.is_empty());
                let mut queue = woken.unwrap_or_else(PoisonError::into_inner);
                queue.idle -= 1;
                queue.moved = plimsoll_bus::clock::now();
                let task = queue.tasks.pop_front();
                drop(queue);
                task.into_iter().for_each(|task| task());
            }
        };
        // If the machine has no thread to spare, the next stall tries again.
        self.threads += usize::from(std::thread::Builder::new().spawn(work).is_ok());
    }
}

/// Where threads leave results for the loop, which polls `wakeup`.
pub(super) struct Mailbox<T> {
    pub(super) wakeup: OwnedFd,
    completions: Mutex<Vec<T>>,
}

impl<T> Mailbox<T> {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            wakeup: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            completions: Mutex::default(),
        })
    }

    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    pub(super) fn post(&self, completion: T) {
        lock(&self.completions).push(completion);
        self.wake();
    }

    pub(super) fn collect(&self) -> Vec<T> {
        let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
        std::mem::take(&mut lock(&self.completions))
    }
}
