//! Downloads the NATS project's own release, and checks it against a pinned checksum.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::tool;

/// The version that Debian 13 has, so that a machine runs the one that the tests ran on.
const VERSION: &str = "v2.10.27";
const RELEASES: &str = "https://github.com/nats-io/nats-server/releases/download";

/// One archive of a release.
#[derive(Debug)]
pub(crate) struct Build<'a> {
    pub version: &'a str,
    /// As NATS names it.
    architecture: &'a str,
    /// Pinned, since whoever could replace an archive could replace the list beside it too.
    sha256: &'a str,
}

impl Build<'static> {
    pub(crate) fn for_this_machine() -> io::Result<Self> {
        let architecture = std::env::consts::ARCH;
        let kernel = rustix::system::uname();
        let machine = kernel.machine().to_string_lossy();
        Self::find(architecture, cfg!(target_endian = "little"), &machine).ok_or_else(|| {
            io::Error::other(format!(
                "no release of it is known for {architecture} ({machine})"
            ))
        })
    }

    /// By Rust's name for an architecture, and the kernel's. The checksums are those in the
    /// Dockerfiles of github.com/nats-io/nats-docker, at commit 89f948f, and aa0caa5 for loong64.
    fn find(architecture: &str, is_little_endian: bool, machine: &str) -> Option<Self> {
        let (version, architecture, sha256) = match (architecture, is_little_endian) {
            ("x86_64", _) => (
                VERSION,
                "amd64",
                "0c3f53edaf1acccc41866d49d9c3626c9de8c9138b2fc11bbadfd3a4eb544ef1",
            ),
            ("x86", _) => (
                VERSION,
                "386",
                "f6b515da90da16bf09570d9dc67ef1488aaa75334c559c4c71371527242c5511",
            ),
            ("aarch64", true) => (
                VERSION,
                "arm64",
                "47067e41dc27890d9665ddf429ce24f9ed50bddd035dee63b915fcfcb1f8043b",
            ),
            ("arm", true) if machine.starts_with("armv6") => (
                VERSION,
                "arm6",
                "4e4268d1bb83568217f8dbce77d5e0ca93cea8282d6fef796b505cdd2b16cb64",
            ),
            ("arm", true) if !machine.starts_with("armv5") => (
                VERSION,
                "arm7",
                "a1dc4d8ff0a1e61aa80c9b50f5aa45dac3a3126e70d0c2ae5f53119dcf697503",
            ),
            ("powerpc64", true) => (
                VERSION,
                "ppc64le",
                "29c22b82c139baca9231c30f9a4a61f0f6df9407d67971c035a5ad45eb4296cf",
            ),
            ("s390x", _) => (
                VERSION,
                "s390x",
                "f6864ce2b8fe25359ff9a307fabc88201e113b8c57634be2893d7bfafe425525",
            ),
            // NATS builds for it only since 2.11.
            ("loongarch64", _) => (
                "v2.11.17",
                "loong64",
                "c410deb61bcad2e39739e4cc4d2a7d8cd84bb17d655d4a1e97a92c98cd309e6f",
            ),
            _ => return None,
        };
        Some(Self {
            version,
            architecture,
            sha256,
        })
    }
}

impl Build<'_> {
    pub(crate) fn fetch(&self, work: &Path) -> io::Result<PathBuf> {
        self.fetch_from(&format!("{RELEASES}/{}", self.version), work)
    }

    fn fetch_from(&self, release: &str, work: &Path) -> io::Result<PathBuf> {
        let run = |program, arguments: &[&str]| {
            tool::output(Command::new(program).args(arguments).current_dir(work))
        };
        let name = format!("nats-server-{}-linux-{}", self.version, self.architecture);
        let archive = format!("{name}.tar.gz");
        let url = format!("{release}/{archive}");
        run("curl", &["-fsSLO", "--connect-timeout", "20", &url])?;
        if run("sha256sum", &[&archive])?.split(' ').next() != Some(self.sha256) {
            let cause = format!("{url} does not have the checksum {}", self.sha256);
            return Err(io::Error::other(cause));
        }
        let server = format!("{name}/nats-server");
        run("tar", &["-xzf", &archive, &server])?;
        Ok(work.join(server))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_has_the_name_that_nats_gives_it() {
        for (rust, is_little_endian, machine, nats) in [
            ("x86_64", true, "x86_64", Some("amd64")),
            ("x86", true, "x86_64", Some("386")),
            ("aarch64", true, "aarch64", Some("arm64")),
            ("arm", true, "armv6l", Some("arm6")),
            ("arm", true, "armv7l", Some("arm7")),
            ("arm", true, "aarch64", Some("arm7")),
            ("arm", true, "armv5tel", None),
            ("powerpc64", true, "ppc64le", Some("ppc64le")),
            ("powerpc64", false, "ppc64", None),
            ("s390x", false, "s390x", Some("s390x")),
            ("loongarch64", true, "loongarch64", Some("loong64")),
            ("riscv64", true, "riscv64", None),
        ] {
            let build = Build::find(rust, is_little_endian, machine);
            assert_eq!(build.map(|build| build.architecture), nats, "{machine}");
        }
    }

    #[test]
    fn an_archive_is_unpacked_only_if_it_has_the_pinned_checksum() {
        let site = tempfile::tempdir().unwrap();
        let publish = |server| {
            let script = "n=nats-server-v1-linux-a; mkdir -p $n; echo $0 >$n/nats-server
                          tar -czf $n.tar.gz $n; sha256sum $n.tar.gz | tee SHA256SUMS";
            let mut sh = Command::new("sh");
            tool::output(sh.args(["-ec", script, server]).current_dir(&site)).unwrap()
        };
        let build = Build {
            version: "v1",
            architecture: "a",
            sha256: &publish("server")[..64],
        };
        let fetch = || {
            let work = tempfile::tempdir().unwrap();
            let release = format!("file://{}", site.path().display());
            let server = build.fetch_from(&release, work.path());
            server.and_then(std::fs::read_to_string)
        };
        assert_eq!(fetch().unwrap(), "server\n");

        publish("other");
        assert!(fetch().unwrap_err().to_string().contains("checksum"));
    }
}
