//! Which hosts a resource may have the operator call.

use std::{
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use ipnet::{IpNet, Ipv4Net};
use url::Host;

/// An administrator's limit on the URLs that resources name, read from a list such as
/// `hooks.example.com,*.svc.cluster.local,10.0.0.0/8`.
///
/// An empty list admits everything but link-local addresses, where clouds serve credentials. Any other list admits
/// the addresses in it, and the addresses of the names in it. `*.suffix` covers names at any depth below the suffix,
/// and not the suffix itself. A link-local address is admitted only by an address or range that is wholly
/// link-local: never by a name, nor by `0.0.0.0/0`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    Name(String),
    /// With its leading dot.
    Suffix(String),
    Range(IpNet),
}

/// An entry of an allow-list that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{entry:?} {problem}")]
pub struct BadEntry {
    entry: String,
    problem: &'static str,
}

/// Why a host may not be called.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostNotAllowed {
    /// No entry covers this host.
    #[error("{0} is not on the operator's allow-list")]
    Unlisted(String),
    /// This host has a link-local address, and no link-local entry covers it.
    #[error("{0} is link-local, which the operator's allow-list does not admit")]
    LinkLocal(String),
}

impl AllowList {
    /// Checks `address`, which is a DNS answer for `name` or else was written in a URL.
    pub(super) fn check(&self, name: Option<&str>, address: IpAddr) -> Result<(), HostNotAllowed> {
        let host = || name.map_or_else(|| address.to_string(), str::to_owned);
        let mut ranges = self.ranges().filter(|range| range.contains(&address.to_canonical()));
        if is_link_local(address) {
            let named = ranges.any(|range| is_link_local(range.network()) && is_link_local(range.broadcast()));
            if named {
                Ok(())
            } else {
                Err(HostNotAllowed::LinkLocal(host()))
            }
        } else {
            let listed = self.0.is_empty() || name.is_some_and(|name| self.admits_name(name));
            if listed || ranges.next().is_some() {
                Ok(())
            } else {
                Err(HostNotAllowed::Unlisted(host()))
            }
        }
    }

    /// Whether `name` may be called at any address that is not link-local.
    pub(super) fn admits_name(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        self.0.is_empty()
            || self.0.iter().any(|entry| match entry {
                Entry::Name(listed) => name == *listed,
                Entry::Suffix(suffix) => name.ends_with(suffix),
                Entry::Range(_) => false,
            })
    }

    /// Whether a name that is not listed could still be admitted by its address.
    pub(super) fn has_ranges(&self) -> bool {
        self.ranges().next().is_some()
    }

    fn ranges(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter().filter_map(|entry| {
            if let Entry::Range(range) = entry {
                Some(range)
            } else {
                None
            }
        })
    }
}

fn is_link_local(address: IpAddr) -> bool {
    let address = match address {
        IpAddr::V4(address) => return address.is_link_local(),
        IpAddr::V6(address) => address,
    };
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).is_link_local();
    match address.segments() {
        // IPv4-compatible, IPv4-mapped, IPv4-translated, NAT64 and 6to4: each may be routed to the embedded IPv4
        // address.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, .., high, low]
        | [0x2002, high, low, ..] => embedded(high, low),
        _ => address.is_unicast_link_local(),
    }
}

impl FromStr for AllowList {
    type Err = BadEntry;

    fn from_str(text: &str) -> Result<Self, BadEntry> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let read = |text: &str| {
            entry(text).map_err(|problem| BadEntry {
                entry: text.into(),
                problem,
            })
        };
        text.split(',')
            .map(str::trim)
            .map(read)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

fn entry(text: &str) -> Result<Entry, &'static str> {
    if let Ok(range) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        return Ok(Entry::Range(canonical(range)));
    }
    match text {
        // If empty entries were skipped, `$A,$B` with both variables unset would be an empty list, which admits
        // everything.
        "" => Err("is empty: remove the extra comma"),
        _ if text.contains("://") => Err("is a URL: give only its host"),
        _ if text.contains('/') => Err("is not a CIDR such as 10.0.0.0/8"),
        _ if text.contains(':') => Err("is not an IPv6 address, and an entry cannot have a port"),
        _ => match text.strip_prefix("*.") {
            Some(suffix) => name(suffix).map(|suffix| Entry::Suffix(format!(".{suffix}"))),
            None => name(text).map(Entry::Name),
        }
        .ok_or("is not a host name, *.suffix, IP address or CIDR"),
    }
}

/// A host name in the form that a parsed URL has.
fn name(text: &str) -> Option<String> {
    let Ok(Host::Domain(name)) = Host::parse(text.strip_suffix('.').unwrap_or(text)) else {
        return None;
    };
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    name.split('.').all(is_label).then_some(name)
}

/// IPv4-mapped addresses are compared as IPv4, so ranges must be too.
fn canonical(range: IpNet) -> IpNet {
    match (range, range.network().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(network)) => {
            Ipv4Net::new(network, range.prefix_len().saturating_sub(96)).map_or(range, IpNet::V4)
        }
        _ => range,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(list: &str, name: Option<&str>, address: &str) -> bool {
        list.parse::<AllowList>()
            .unwrap()
            .check(name, address.parse().unwrap())
            .is_ok()
    }

    #[test]
    fn an_empty_list_admits_all_that_is_not_link_local() {
        for address in [
            "10.0.0.1",
            "127.0.0.1",
            "169.253.255.255",
            "169.255.0.0",
            "::1",
            "fec0::1",
            "64:ff9b::a00:1",
        ] {
            assert!(admits(" ", None, address), "{address}");
        }
    }

    #[test]
    fn link_local_is_refused_in_every_form_even_by_a_listed_name_or_a_wide_range() {
        let embedded = ["::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::"].map(|v6| format!("{v6}169.254.1.2"));
        let plain = [
            "169.254.0.0",
            "169.254.255.255",
            "fe80::1",
            "febf::1",
            "2002:a9fe:102::1",
        ]
        .map(String::from);
        for address in plain.iter().chain(&embedded) {
            for list in ["", "a.test", "*.test", "0.0.0.0/0,::/0", "169.254.0.0/15"] {
                assert!(
                    !admits(list, None, address) && !admits(list, Some("a.test"), address),
                    "{list}: {address}"
                );
            }
        }
    }

    #[test]
    fn link_local_is_admitted_by_an_entry_that_names_it() {
        for list in ["169.254.1.2", "169.254.0.0/16", "::ffff:169.254.1.0/120"] {
            assert!(
                admits(list, None, "169.254.1.2") && admits(list, Some("a.test"), "::ffff:169.254.1.2"),
                "{list}"
            );
        }
        assert!(admits("fe80::/10", None, "fe80::1"));
        assert!(!admits("169.254.1.2", None, "169.254.1.3"));
    }

    #[test]
    fn a_list_admits_only_its_names_and_addresses() {
        let list = "Hooks.Test., *.svc.test, 10.0.0.0/8, fd00::1";
        for name in ["hooks.test", "HOOKS.test.", "a.svc.test", "a.b.svc.test"] {
            assert!(admits(list, Some(name), "192.0.2.1"), "{name}");
        }
        for name in ["a.hooks.test", "svc.test", "asvc.test", "a.svc.test.other"] {
            assert!(
                !admits(list, Some(name), "192.0.2.1") && admits(list, Some(name), "10.1.2.3"),
                "{name}"
            );
        }
        let literals = ["::ffff:10.0.0.1", "fd00::1", "fd00::2", "127.0.0.1"];
        assert_eq!(
            literals.map(|address| admits(list, None, address)),
            [true, true, false, false]
        );
    }

    #[test]
    fn a_bad_entry_is_named_with_its_problem() {
        let unknown = "is not a host name, *.suffix, IP address or CIDR";
        for (entry, problem) in [
            ("", "is empty: remove the extra comma"),
            ("https://a.test", "is a URL: give only its host"),
            ("10.0.0.0/33", "is not a CIDR such as 10.0.0.0/8"),
            ("a.test:80", "is not an IPv6 address, and an entry cannot have a port"),
            ("*", unknown),
            ("a.*.test", unknown),
            (".test", unknown),
            ("10.1", unknown),
            ("a b", unknown),
        ] {
            let error = format!("b.test,{entry}").parse::<AllowList>().unwrap_err();
            assert_eq!(error.to_string(), format!("{entry:?} {problem}"));
        }
    }
}
