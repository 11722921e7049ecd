//! Where a server listens, and the addresses that its tokens give.

use std::{
    fmt, fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use async_nats::rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};

use crate::parts::USUAL_NATS_PORT;

/// A host's name or IP address, and perhaps a port.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Address {
    pub host: String,
    port: Option<u16>,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "it must be a name or an IP address, and then perhaps `:` and a port";
        let bare = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if bare(text).is_err() => (host, Some(port.parse().or(Err(RULE))?)),
            _ => (text, None),
        };
        let host = match bare(host) {
            _ if port == Some(0) => return Err("tokens need a port that stays, so it cannot be 0"),
            Ok(ip) => ip.to_string(),
            Err(_) if host.is_empty() => Ipv4Addr::UNSPECIFIED.to_string(),
            Err(_) => DnsName::try_from(host)
                .or(Err(RULE))?
                .as_ref()
                .to_lowercase(),
        };
        let host = host.trim_end_matches('.').into();
        Ok(Self { host, port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse() {
            Ok(ip) => SocketAddr::new(ip, self.port()).fmt(f),
            Err(_) => write!(f, "{}:{}", self.host, self.port()),
        }
    }
}

impl Address {
    pub(super) fn everywhere() -> Self {
        "".parse().expect("it stands for every address")
    }

    pub(super) fn port(&self) -> u16 {
        self.port.unwrap_or(USUAL_NATS_PORT)
    }

    pub(super) fn is_everywhere(&self) -> bool {
        (self.host.parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    fn at(&self, host: impl ToString) -> Self {
        let (host, port) = (host.to_string(), Some(self.port()));
        Self { host, port }
    }

    /// How this machine reaches a server that listens here.
    pub(super) fn local(&self) -> Self {
        match self.host.parse() {
            Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => self.at(Ipv4Addr::LOCALHOST),
            Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => self.at(Ipv6Addr::LOCALHOST),
            _ => self.at(&self.host),
        }
    }

    /// How others reach a server that listens here, in the order in which they are to try.
    pub(super) fn public(&self, advertised: Option<&Self>) -> Vec<Self> {
        if let Some(given) = advertised {
            let (host, port) = (given.host.clone(), given.port.or(Some(self.port())));
            return vec![Self { host, port }];
        }
        // The IP address works where the name is unknown, and the name once the address has changed.
        let name = rustix::system::uname();
        let name = name.nodename().to_string_lossy().parse::<Self>().ok();
        let name = name.filter(|name| !name.host.starts_with("localhost"));
        match main_ip().filter(|_| self.is_everywhere()) {
            Some(ip) => [self.at(ip)]
                .into_iter()
                .chain(name.map(|name| self.at(name.host)))
                .collect(),
            None => vec![self.local()],
        }
    }
}

pub(super) fn urls(addresses: &[Address]) -> String {
    let urls: Vec<_> = addresses.iter().map(|a| format!("tls://{a}")).collect();
    urls.join(",")
}

/// An address of the interface that has the default route, or else of any. IPv4 comes first.
fn main_ip() -> Option<IpAddr> {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let is_default = |name| (routes.lines()).any(|r| r.starts_with(&format!("{name}\t00000000\t")));
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let usable = interfaces.filter(|one| !one.is_loopback() && !one.is_link_local());
    let best = usable.min_by_key(|one| (!is_default(one.name.clone()), one.ip().is_ipv6()));
    best.map(|one| one.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_people_write_it() {
        for (text, read) in [
            ("Head.example.org.", "head.example.org:4222"),
            ("10.0.0.1:5000", "10.0.0.1:5000"),
            (":5000", "0.0.0.0:5000"),
            ("::1", "[::1]:4222"),
            ("[::]:5000", "[::]:5000"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), read);
        }
        for text in [
            "a:0",
            "a:b",
            "a:70000",
            "tls://a:1",
            "a b",
            "a\"",
            "a,b",
            "4222",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
