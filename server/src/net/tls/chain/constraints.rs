//! Name constraints. As in Go, they bind alternative names alone, and a domain in a mail or URI
//! constraint covers the hosts below it too.

use std::mem::discriminant;
use std::net::IpAddr;

use super::Link;
use super::der::{Der, SEQUENCE, group};
use super::general_name::{Name, is_domain, mailbox, uri_host};

#[derive(Default)]
pub(super) struct Constraints<'a> {
    permitted: Vec<Name<'a>>,
    excluded: Vec<Name<'a>>,
    /// Such as directory names, which are not enforced.
    pub has_other_forms: bool,
}

impl<'a> Constraints<'a> {
    pub(super) fn read(mut value: Der<'a>) -> Option<Self> {
        let mut lists = value.take(SEQUENCE)?;
        let mut bases = |number| {
            let subtrees = lists.optional(group(number))?.unwrap_or_default();
            subtrees.list(|rest| Name::read_base(&mut rest.take(SEQUENCE)?))
        };
        let (permitted, excluded) = (bases(0)?, bases(1)?);
        let is_whole = lists.0.is_empty() && value.0.is_empty();
        (is_whole && permitted.len() + excluded.len() > 0).then(|| Self {
            has_other_forms: permitted.contains(&None) || excluded.contains(&None),
            permitted: permitted.into_iter().flatten().collect(),
            excluded: excluded.into_iter().flatten().collect(),
        })
    }

    /// The end of a sentence about the authority, if it may not vouch for `name`.
    fn check(&self, name: Name) -> Result<(), &'static str> {
        let place = Place::of(name).ok_or("cannot compare with its constraints")?;
        let is_alike = |base: &&Name| discriminant(*base) == discriminant(&name);
        let mut permitted = self.permitted.iter().filter(is_alike).peekable();
        if permitted.peek().is_some() && !permitted.any(|&base| place.is_within(base)) {
            return Err("does not permit");
        }
        if self.excluded.iter().filter(is_alike).any(|&base| place.overlaps(base)) {
            return Err("excludes");
        }
        Ok(())
    }
}

/// `path` runs from the leaf to the root. Each authority binds every certificate below it.
pub(super) fn check(path: &[&Link], comparisons_left: &mut usize) -> Result<(), String> {
    for (height, authority) in path.iter().enumerate() {
        let Some(constraints) = &authority.extensions.constraints else { continue };
        let bases = constraints.permitted.len() + constraints.excluded.len();
        for (index, below) in path[..height].iter().enumerate() {
            let names = &below.extensions.names;
            *comparisons_left = (comparisons_left.checked_sub(names.len() * bases))
                .ok_or("has too many names and name constraints in its chain")?;
            for &name in names {
                constraints.check(name).map_err(|verb| {
                    let fault =
                        format!("has the {name}, which the {} {verb}", authority.certificate);
                    match index {
                        0 => fault,
                        _ => format!("depends on the {}, which {fault}", below.certificate),
                    }
                })?;
            }
        }
    }
    Ok(())
}

/// The part of a name that a constraint looks at.
enum Place<'a> {
    Address(&'a [u8]),
    Host { host: &'a str, local_part: Option<String> },
}

impl<'a> Place<'a> {
    fn of(name: Name<'a>) -> Option<Self> {
        let (local_part, host) = match name {
            Name::Ip(address) => return Some(Self::Address(address)),
            Name::Dns(host) => (None, host),
            Name::Mailbox(text) => mailbox(text).map(|(local, host)| (Some(local), host))?,
            Name::Uri(uri) => {
                let is_address =
                    |host: &str| host.starts_with('[') || host.parse::<IpAddr>().is_ok();
                (None, uri_host(uri).filter(|host| !host.is_empty() && !is_address(host))?)
            }
        };
        is_domain(host).then_some(Self::Host { host, local_part })
    }

    fn is_within(&self, base: Name) -> bool {
        match (self, base) {
            (Self::Address(address), Name::Ip(base)) => {
                let (network, mask) = base.split_at(base.len() / 2);
                address.len() == network.len()
                    && (0..mask.len()).all(|i| (address[i] ^ network[i]) & mask[i] == 0)
            }
            (Self::Host { host, local_part }, Name::Mailbox(base)) if base.contains('@') => {
                mailbox(base).is_some_and(|(local, domain)| {
                    Some(local) == *local_part && domain.eq_ignore_ascii_case(host)
                })
            }
            (Self::Host { host, .. }, Name::Dns(base) | Name::Mailbox(base) | Name::Uri(base)) => {
                let Some(cut) = host.len().checked_sub(base.len()) else { return false };
                let (head, tail) = host.split_at(cut);
                let is_at_a_label = head.is_empty()
                    || head.ends_with('.')
                    || base.is_empty()
                    || base.starts_with('.');
                is_at_a_label && tail.eq_ignore_ascii_case(base)
            }
            _ => false,
        }
    }

    /// A wildcard also touches a subtree that starts at one of the names that it stands for.
    fn overlaps(&self, base: Name) -> bool {
        let is_sibling = match (self, base) {
            (Self::Host { host, .. }, Name::Dns(base) | Name::Mailbox(base) | Name::Uri(base))
                if host.starts_with('*') && !base.contains('@') =>
            {
                let parents = host.split_once('.').zip(base.split_once('.'));
                parents.is_some_and(|((_, ours), (_, theirs))| ours.eq_ignore_ascii_case(theirs))
            }
            _ => false,
        };
        is_sibling || self.is_within(base)
    }
}
