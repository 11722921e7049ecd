//! Readers for the kernel's text files. A process can vanish at any time, so all is optional.

use std::{fs::File, io::Read, path::Path};

pub(crate) type Pid = i32;

/// A process's name may be any bytes.
pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::with_capacity(2048);
    // Through `take`, which spares asking for a size that these files do not have.
    let mut file = File::open(path).ok()?.take(u64::MAX);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number on the line that starts with the word `name`; in bytes if the line has it in kB.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let rest = line.strip_prefix(name)?.strip_prefix([':', ' '])?;
        let mut words = rest.split_ascii_whitespace();
        let number: u64 = words.next()?.parse().ok()?;
        Some(number.saturating_mul(if words.next() == Some("kB") { 1024 } else { 1 }))
    })
}

pub(super) fn ticks_to_seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

/// From `/proc/<pid>/stat`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Stat {
    pub(super) state: char,
    pub(super) parent: Pid,
    pub(super) group: Pid,
    /// It was forked, and still runs its parent's program.
    pub(super) is_copy: bool,
    /// CPU time of the children that it has waited for.
    pub(super) children_ticks: u64,
    pub(super) threads: u64,
    pub(super) address_space: u64,
}

impl Stat {
    pub(super) fn of(pid: Pid) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/stat"))?)
    }

    /// Also gives the id under which to see the process. Once its main thread has ended, the kernel
    /// shows no state, no memory and no files under that one's.
    pub(super) fn of_living_thread(pid: Pid) -> Option<(Pid, Self)> {
        let main = Self::of(pid)?;
        let other = || {
            let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?;
            let ids = (threads.flatten()).filter_map(|t| t.file_name().to_str()?.parse().ok());
            let (id, thread) =
                (ids.filter(|id| *id != pid)).find_map(|id| Some((id, Self::of(id)?)))?;
            // The kernel marks every further thread as a copy.
            Some((
                id,
                Self {
                    is_copy: main.is_copy,
                    ..thread
                },
            ))
        };
        let is_headless = main.state == 'Z' && main.threads > 1;
        Some(is_headless.then(other).flatten().unwrap_or((pid, main)))
    }

    fn parse(text: &str) -> Option<Self> {
        let (_name, rest) = text.rsplit_once(')')?;
        let words: Vec<&str> = rest.split_ascii_whitespace().take(21).collect();
        let number = |index: usize| words.get(index)?.parse::<u64>().ok();
        Some(Self {
            state: words.first()?.chars().next()?,
            parent: number(1)? as Pid,
            group: number(2)? as Pid,
            is_copy: number(6)? & libc::PF_FORKNOEXEC as u64 != 0,
            children_ticks: number(13)?.saturating_add(number(14)?),
            threads: number(17)?,
            address_space: number(20)?,
        })
    }
}

/// Seconds on a CPU, and seconds spent waiting for one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) ran: f64,
    pub(crate) waited: f64,
}

/// Bounds the waiting time that is extrapolated from a short observation.
const MAX_WAIT_RATIO: f64 = 8.0;
/// More threads than this are not read; the rest are taken to fare the same.
const MAX_THREADS: usize = 256;

impl Schedule {
    pub(crate) fn of_main_thread(pid: Pid) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/schedstat"))?)
    }

    pub(super) fn of_all_threads(pid: Pid) -> Option<Self> {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?;
        let threads = threads.flatten().take(MAX_THREADS);
        let each = threads.filter_map(|t| Self::parse(&read(t.path().join("schedstat"))?));
        each.reduce(|sum, one| Self {
            ran: sum.ran + one.ran,
            waited: sum.waited + one.waited,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let mut seconds = || Some(words.next()?.parse::<u64>().ok()? as f64 / 1e9);
        Some(Self {
            ran: seconds()?,
            waited: seconds()?,
        })
    }

    /// Estimates the waiting time for `cpu_seconds` of work, from the part that was observed. The
    /// kernel does not add a child's waiting time to its parent's.
    pub(crate) fn waited_for(self, cpu_seconds: f64) -> f64 {
        let ratio = (self.waited / self.ran.max(1e-6)).min(MAX_WAIT_RATIO);
        self.waited + (cpu_seconds - self.ran).max(0.0) * ratio
    }
}

/// CPU time of all of a process's threads, past and present: one system call, and no file.
pub(super) fn cpu_seconds(pid: Pid) -> Option<f64> {
    // The kernel's name for the scheduler's clock of a whole process.
    let clock = (!pid << 3) | 2;
    let mut time = libc::timespec::default();
    // SAFETY: `time` is valid for writing.
    let known = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    known.then_some(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

/// From `/proc/stat`: how long the chosen CPUs have been idle, in ticks.
pub(super) fn idle_ticks(text: &str, chosen: impl Fn(usize) -> bool) -> u64 {
    let idle = |line: &str| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        cpu.parse().ok().filter(|cpu| chosen(*cpu))?;
        let idle_and_iowait = times.split_ascii_whitespace().skip(3).take(2);
        let ticks = idle_and_iowait.filter_map(|word| word.parse().ok());
        ticks.reduce(u64::saturating_add)
    };
    text.lines().filter_map(idle).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn fields_are_matched_by_whole_name_and_scaled() {
        let text = "Pss_Anon: 2 kB\nPss: 3 kB\noom_kill_disable 0\noom_kill 7\n";
        assert_eq!(field(text, "Pss"), Some(3072));
        assert_eq!(field(text, "oom_kill"), Some(7));
        assert_eq!(field(text, "Rss"), None);
    }

    #[test]
    fn idle_time_is_that_of_the_chosen_cpus() {
        let text = "cpu  9 9 9 99 9\ncpu0 1 1 1 10 2 5\ncpu1 1 1 1 20 3 5\nintr 1\n";
        assert_eq!(idle_ticks(text, |_| true), 35);
        assert_eq!(idle_ticks(text, |cpu| cpu == 1), 23);
    }

    #[test]
    fn reads_this_process() {
        let pid = std::process::id() as Pid;
        let parent = std::os::unix::process::parent_id() as Pid;
        assert_eq!(Stat::of(pid).unwrap().parent, parent);
        assert!(cpu_seconds(pid).unwrap() > 0.0);
    }

    proptest! {
        #[test]
        fn a_process_cannot_forge_its_parent_by_its_name(name in "[ ()R0-9\n]{0,15}") {
            let rest = "S 7 8 9 0 -1 0 0 0 0 0 1 2 30 40 20 0 3 0 100 4096 5";
            let stat = Stat::parse(&format!("5 ({name}) {rest}")).unwrap();
            prop_assert_eq!((stat.parent, stat.children_ticks, stat.threads), (7, 70, 3));
        }

        #[test]
        fn no_text_makes_a_reader_panic(text in "(cpu|x|kB|[ :)\n]|[0-9]{1,21}|\\PC){0,60}") {
            let _ = (Stat::parse(&text), field(&text, "x"), idle_ticks(&text, |_| true));
            prop_assert!(Schedule::parse(&text).is_none_or(|s| s.waited_for(1.0).is_finite()));
        }
    }
}
