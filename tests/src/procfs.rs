//! Looking at processes from outside.

/// A figure of `/proc/<pid>/status`, such as `VmRSS:`.
pub fn status_of(pid: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next()?.parse().ok()
}

/// A field of `/proc/<pid>/stat`, counted from the one after the name.
fn stat_of(pid: u32, index: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').nth(index)?.into())
}

pub fn is_frozen(pid: u32) -> bool {
    stat_of(pid, 0).is_some_and(|state| state == "T")
}

/// What a living process has used, without its children.
pub fn cpu_seconds_of(pid: u32) -> f64 {
    let ticks = |index| stat_of(pid, index).unwrap().parse::<f64>().unwrap();
    (ticks(11) + ticks(12)) / rustix::param::clock_ticks_per_second() as f64
}

pub fn warden_of(agent: u32) -> u32 {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let child = pids.find(|pid| status_of(*pid, "PPid:") == Some(agent.into()));
    child.expect("the agent has a warden")
}

/// A process's children, theirs, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let children = processes.filter_map(|entry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        (parent.parse() == Ok(pid)).then(|| entry.file_name().to_str()?.parse().ok())?
    });
    children
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}
