//! Whom a running member lets in with `--initial-cluster-state=auto`, and in whose place.

use std::time::{Duration, Instant};

use quorate_proto::MemberInfo;

use super::ids;
use crate::state::Membership;

/// What a member can go by to tell its cluster's `--initial-cluster-token`.
pub(crate) struct TokenEvidence<'a> {
    /// The digest of the token that it founded with, if it did.
    pub noted: Option<Vec<u8>>,
    /// It is not used after the first start, so it may be wrong or left out.
    pub own_flag: &'a str,
    pub membership: Membership,
}

impl TokenEvidence<'_> {
    pub(crate) fn accepts(&self, token: &str, applicant_urls: &[String]) -> bool {
        match &self.noted {
            Some(noted) => *noted == token_digest(token),
            None => token == self.own_flag || self.gives_a_founders_id(token, applicant_urls),
        }
    }

    /// Whether there is more than the flag.
    pub(crate) fn is_firm(&self) -> bool {
        self.noted.is_some() || self.gives_a_founders_id(self.own_flag, &[])
    }

    fn gives_a_founders_id(&self, token: &str, applicant_urls: &[String]) -> bool {
        let is_of_founder = |urls: &[String]| {
            let id = ids::member_id(urls, token);
            self.membership.get(id).is_some() || self.membership.is_removed(id)
        };
        is_of_founder(applicant_urls)
            || self.membership.members().any(|member| is_of_founder(&member.peer_urls))
    }
}

pub(crate) fn token_digest(token: &str) -> Vec<u8> {
    format!("{:x}", ids::member_id(&["token"], token)).into()
}

/// Where an applicant stands.
pub(crate) enum Place {
    /// An earlier application has added it.
    Held,
    Forfeited,
    /// Once these members, which have its name or one of its URLs, are shown to be gone.
    After(Vec<MemberInfo>),
}

pub(crate) fn place_of(applicant: &MemberInfo, name: &str, membership: &Membership) -> Place {
    if membership.is_removed(applicant.id) {
        return Place::Forfeited;
    }
    if membership.get(applicant.id).is_some() {
        return Place::Held;
    }
    let is_former = |member: &&MemberInfo| {
        member.name == name || member.peer_urls.iter().any(|url| applicant.peer_urls.contains(url))
    };
    Place::After(membership.members().filter(is_former).cloned().collect())
}

/// Only its time as leader counts: before that, this member may have been the one cut off.
pub(crate) fn is_long_absent(
    absent_since: Option<Instant>,
    leading_since: Instant,
    patience: Duration,
    now: Instant,
) -> bool {
    absent_since.is_some_and(|since| now - since.max(leading_since) >= patience)
}
