//! The memory in one process's address space, and the part of it that is counted for others.

use super::procfs::{Pid, field, read};

/// In bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Pages {
    /// Anonymous pages, which a forked process shares with its parent: in RAM, in swap, or huge.
    pub(super) anonymous: u64,
    pub(super) swapped: u64,
    pub(super) tables: u64,
    /// Mapped pages of files that live in memory.
    pub(super) shmem: u64,
    /// Mapped page cache.
    pub(super) file: u64,
    pub(super) locked: u64,
}

impl Pages {
    /// A process that has begun to exit has none.
    pub(super) fn of(pid: Pid) -> Option<Self> {
        Some(Self::parse(&read(format!("/proc/{pid}/status"))?))
    }

    fn parse(status: &str) -> Self {
        let bytes = |name| field(status, name).unwrap_or(0);
        let resident = field(status, "RssAnon").unwrap_or_else(|| bytes("VmRSS"));
        Self {
            anonymous: resident + bytes("VmSwap") + bytes("HugetlbPages"),
            swapped: bytes("VmSwap"),
            tables: bytes("VmPTE"),
            shmem: bytes("RssShmem"),
            file: bytes("RssFile"),
            locked: bytes("VmLck"),
        }
    }
}

/// How much of a process's anonymous memory is counted for the `others` that may share it. It takes
/// a walk of the page tables.
pub(super) fn find_shared(pid: Pid, others: u64) -> Option<u64> {
    shared(&read(format!("/proc/{pid}/smaps_rollup"))?, others)
}

/// All figures come from one reading, as the process may be growing.
fn shared(rollup: &str, others: u64) -> Option<u64> {
    let bytes = |name| field(rollup, name);
    let resident = bytes("Anonymous")?.saturating_sub(bytes("Pss_Anon").or(bytes("Pss"))?);
    let bytes = |name| bytes(name).unwrap_or(0);
    let swapped = bytes("Swap").saturating_sub(bytes("SwapPss"));
    // The kernel does not say how many share a huge page.
    Some(resident + swapped + bytes("Shared_Hugetlb") / (others + 1) * others)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A test cannot give its machine swap or huge pages, so these are the kernel's words for them.
    #[test]
    fn swapped_and_huge_pages_count_once() {
        let status = "VmLck:\t0 kB\nVmRSS:\t1100 kB\nRssAnon:\t100 kB\nRssFile:\t1000 kB\n\
                      RssShmem:\t0 kB\nVmPTE:\t8 kB\nVmSwap:\t600 kB\nHugetlbPages:\t4096 kB\n";
        let pages = Pages::parse(status);
        assert_eq!((pages.anonymous, pages.swapped), (4796 << 10, 600 << 10));

        let rollup = "Pss: 550 kB\nPss_Anon: 50 kB\nAnonymous: 100 kB\n\
                      Shared_Hugetlb: 4096 kB\nSwap: 600 kB\nSwapPss: 300 kB\n";
        assert_eq!(shared(rollup, 1), Some(pages.anonymous / 2));
    }
}
