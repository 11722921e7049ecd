//! Unpacks the server of a Debian suite, with apt pointed at private folders. Needs no root.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::tool;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) fn is_this_machine() -> bool {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian") && Path::new(KEYRING).exists()
}

pub(crate) fn fetch(suite: &str, work: &Path) -> io::Result<PathBuf> {
    let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
    fs::write(work.join("sources.list"), source)?;
    fs::create_dir_all(work.join("lists/partial"))?;
    fs::create_dir_all(work.join("cache/archives/partial"))?;
    let apt = |arguments: &[&str]| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Dir::Etc::sourcelist", "sources.list"),
            ("Dir::State::lists", "lists"),
            ("Dir::Cache", "cache"),
        ] {
            apt.arg(format!("-o{option}={}", work.join(name).display()));
        }
        apt.args(["-oDir::Etc::sourceparts=-", "-oAcquire::Languages=none"]);
        tool::output(apt.args(arguments).current_dir(work))
    };
    apt(&["update", "--error-on=any"])?;
    apt(&["download", &format!("nats-server/{suite}")])?;

    let mut files = fs::read_dir(work)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension().is_some_and(|e| e == "deb"));
    let package = package.ok_or_else(|| io::Error::other("apt-get downloaded no package"))?;
    let root = work.join("root");
    tool::output(Command::new("dpkg-deb").arg("-x").arg(package).arg(&root))?;
    let mut places = ["usr/sbin", "usr/bin"].into_iter();
    let server = places.find_map(|bin| root.join(bin).join("nats-server").canonicalize().ok());
    server.ok_or_else(|| io::Error::other("Debian's package has no server"))
}

/// The mirror that this machine uses, even if it has never run `apt-get update`.
fn mirror() -> io::Result<String> {
    let format = "--format=$(REPO_URI) $(RELEASE) $(COMPONENT)";
    let arguments = ["indextargets", "--no-release-info", format];
    let targets = tool::output(Command::new("apt-get").args(arguments))?;
    let release = fs::read_to_string("/etc/os-release")?;
    let mut lines = release.lines();
    let codename = lines.find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let mirror = pick_mirror(&targets, codename.unwrap_or_default());
    let none = || io::Error::other("apt knows no Debian mirror");
    mirror.map(String::from).ok_or_else(none)
}

/// Vendors' repositories use Debian's suite names too, so one that also serves `-updates` wins.
fn pick_mirror<'a>(targets: &'a str, codename: &str) -> Option<&'a str> {
    let own = [
        codename,
        "stable",
        "oldstable",
        "testing",
        "unstable",
        "sid",
    ];
    let candidates = targets.lines().filter_map(|line| {
        let (uri, suite) = line.strip_suffix(" main")?.split_once(' ')?;
        let updates = suite.strip_suffix("-updates");
        let rank = (updates.is_none(), !uri.ends_with("/debian/"));
        own.contains(&updates.unwrap_or(suite))
            .then_some((rank, uri))
    });
    candidates.min_by_key(|(rank, _)| *rank).map(|(_, uri)| uri)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mirror_is_neither_a_vendors_nor_the_security_archive() {
        let targets = "http://vendor.example/debian/ bookworm main\n\
                       http://mirror.example/security/ bookworm-security main\n\
                       http://mirror.example/debian/ bookworm main\n\
                       http://mirror.example/debian/ bookworm-updates main\n";
        let mirror = super::pick_mirror(targets, "bookworm");
        assert_eq!(mirror, Some("http://mirror.example/debian/"));
    }
}
