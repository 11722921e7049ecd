//! The limits of the container or service that the agent runs in. Only ever read.

use std::path::{Path, PathBuf};

use super::procfs::{field, read};

/// This process's groups and all their visible ancestors, innermost first, in cgroup v1 or v2.
#[derive(Debug, Default)]
pub(crate) struct Cgroups {
    /// The text of `/proc/self/cgroup` that the folders were found by.
    groups: String,
    memory: Vec<PathBuf>,
    cpu: Vec<PathBuf>,
    cpu_accounts: Vec<PathBuf>,
}

/// A group with a memory limit.
#[derive(Debug)]
pub(super) struct MemoryLimit {
    folder: PathBuf,
    pub(super) bytes: u64,
}

fn number(folder: &Path, file: &str) -> Option<u64> {
    read(folder.join(file))?.trim().parse().ok()
}

impl Cgroups {
    pub(crate) fn of_this_process() -> Self {
        let file = |path| read(path).unwrap_or_default();
        Self::locate(&file("/proc/self/cgroup"), &file("/proc/self/mountinfo"))
    }

    pub(super) fn follow_this_process(&mut self) {
        if read("/proc/self/cgroup").is_some_and(|groups| groups != self.groups) {
            *self = Self::of_this_process();
        }
    }

    fn locate(groups: &str, mounts: &str) -> Self {
        let folders = |controller| {
            let found = ancestry(groups, mounts, Some(controller));
            found
                .or_else(|| ancestry(groups, mounts, None))
                .unwrap_or_default()
        };
        Self {
            groups: groups.into(),
            memory: folders("memory"),
            cpu: folders("cpu"),
            cpu_accounts: folders("cpuacct"),
        }
    }

    pub(super) fn memory_limits(&self) -> impl Iterator<Item = MemoryLimit> {
        self.memory.iter().filter_map(|folder| {
            let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
            Some(MemoryLimit {
                bytes: files.iter().filter_map(|f| number(folder, f)).min()?,
                folder: folder.clone(),
            })
        })
    }

    /// The tightest quota, in CPUs, and how many levels up it is set.
    pub(super) fn cpu_quota(&self) -> Option<(f64, usize)> {
        let quota = |folder: &PathBuf| {
            let (quota, period): (u64, u64) = match read(folder.join("cpu.max")) {
                Some(text) => {
                    let (quota, period) = text.trim().split_once(' ')?;
                    (quota.parse().ok()?, period.parse().ok()?)
                }
                None => (
                    number(folder, "cpu.cfs_quota_us")?,
                    number(folder, "cpu.cfs_period_us")?,
                ),
            };
            Some(quota as f64 / period.max(1) as f64)
        };
        let levels = self.cpu.iter().enumerate();
        let quotas = levels.filter_map(|(level, folder)| Some((quota(folder)?, level)));
        quotas.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub(super) fn cpu_seconds(&self, level: usize) -> Option<f64> {
        let folder = self.cpu_accounts.get(level)?;
        let v1 = number(folder, "cpuacct.usage").map(|nanos| nanos as f64 / 1e9);
        v1.or_else(|| Some(field(&read(folder.join("cpu.stat"))?, "usage_usec")? as f64 / 1e6))
    }

    /// How many processes the kernel has killed for lack of memory: in our group, if it says.
    pub(crate) fn oom_kills(&self) -> u64 {
        let own = self.memory.first().into_iter();
        let files = own.flat_map(|f| [f.join("memory.events"), f.join("memory.oom_control")]);
        let mut files = files.chain([PathBuf::from("/proc/vmstat")]);
        let kills = files.find_map(|file| field(&read(file)?, "oom_kill"));
        kills.unwrap_or(0)
    }
}

impl MemoryLimit {
    /// What is left under the limit, counting page cache as free.
    pub(super) fn available(&self) -> Option<u64> {
        let stat = read(self.folder.join("memory.stat"))?;
        let (charged, reclaimable) = match number(&self.folder, "memory.current") {
            Some(v2) => (
                v2,
                &["active_file", "inactive_file", "slab_reclaimable"][..],
            ),
            None => (
                number(&self.folder, "memory.usage_in_bytes")?,
                &["total_active_file", "total_inactive_file"][..],
            ),
        };
        let reclaimable = reclaimable.iter().filter_map(|name| field(&stat, name));
        let used = reclaimable.fold(charged, u64::saturating_sub);
        Some(self.bytes.saturating_sub(used))
    }
}

/// The folders of a v1 controller, or of the v2 hierarchy, from our own up to the mount point.
fn ancestry(groups: &str, mounts: &str, controller: Option<&str>) -> Option<Vec<PathBuf>> {
    let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    let (root, point) = mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut filesystem = filesystem.split(' ');
        let matches = match (filesystem.next()?, controller) {
            ("cgroup", Some(_)) => lists(filesystem.nth(1)?),
            (kind, _) => kind == "cgroup2" && controller.is_none(),
        };
        let mut mount = mount.split(' ').skip(3);
        matches.then_some((mount.next()?, Path::new(mount.next()?)))
    })?;
    // In a container the mount may begin at, or know nothing of, the path that the host uses.
    let inside = group.strip_prefix(root).unwrap_or(Path::new(""));
    Some(inside.ancestors().map(|path| point.join(path)).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns the tightest memory limit, what is available under it, and the CPU quota.
    fn check(groups: &str, mount: &str, files: &[(&str, &str)]) -> (u64, u64, f64) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mounts = mount.replace('@', root.path().to_str().unwrap());
        let cgroups = Cgroups::locate(groups, &mounts);
        let limit = cgroups.memory_limits().min_by_key(|l| l.bytes).unwrap();
        let (quota, _) = cgroups.cpu_quota().unwrap();
        (limit.bytes, limit.available().unwrap(), quota)
    }

    #[test]
    fn v2_limits_of_an_ancestor_count_and_page_cache_does_not() {
        let files = [
            ("a/b/memory.max", "max\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "900\n"),
            ("a/memory.stat", "inactive_file 500\nactive_file 100\n"),
            ("a/cpu.max", "150000 100000\n"),
        ];
        let mount = "1 2 0:3 / @ rw - cgroup2 cgroup2 rw";
        assert_eq!(check("0::/a/b\n", mount, &files), (1000, 700, 1.5));
    }

    #[test]
    fn v1_limits_are_found_in_a_container_that_mounts_only_its_own_group() {
        let files = [
            ("m/memory.limit_in_bytes", "512\n"),
            ("m/memory.usage_in_bytes", "500\n"),
            ("m/memory.stat", "total_inactive_file 400\n"),
            ("c/cpu.cfs_quota_us", "100000\n"),
            ("c/cpu.cfs_period_us", "100000\n"),
        ];
        let groups = "4:memory:/docker/x\n3:cpuset:/\n2:cpu,cpuacct:/docker/x\n0::/\n";
        let mounts = "1 2 0:3 /docker/x @/m ro - cgroup cgroup rw,memory\n\
                      1 2 0:4 /docker/x @/c ro master:1 - cgroup cgroup rw,cpu,cpuacct";
        assert_eq!(check(groups, mounts, &files), (512, 412, 1.0));
    }

    proptest! {
        #[test]
        fn any_group_ends_at_its_mount_point(path in "(/[a-z:. ]{1,4}){0,4}", junk in "\\PC{0,30}") {
            let mounts = format!("{junk}\n1 2 0:3 / /sys rw - cgroup2 cgroup2 rw");
            let found = ancestry(&format!("0::{path}\n{junk}"), &mounts, None).unwrap();
            prop_assert_eq!(found.last().unwrap(), Path::new("/sys"));
        }
    }
}
