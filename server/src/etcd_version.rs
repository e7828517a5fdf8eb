//! The etcd releases that quorate can stand in for.

use semver::Version;

/// The level of the API that quorate serves.
pub(crate) const NEWEST: Version = Version::new(3, 7, 1);

/// quorate's own action in a `DowngradeRequest`, which goes the other way. etcd refuses it.
pub(crate) const RAISE_ACTION: i32 = 100;

/// Clients switch features on by patch level, so each minor is announced with a recent one.
const RELEASES: [Version; 4] =
    [Version::new(3, 4, 37), Version::new(3, 5, 33), Version::new(3, 6, 14), NEWEST];

/// What to announce in a cluster of this version. `None` if quorate cannot be a member of one.
pub(crate) fn release_for(cluster: &Version) -> Option<Version> {
    RELEASES.into_iter().find(|release| minor_of(release) == minor_of(cluster))
}

/// In older releases, the reply to a progress request can overtake the events that it speaks for.
pub(crate) fn orders_progress(release: &Version) -> bool {
    let first = if release.minor == 4 { Version::new(3, 4, 31) } else { Version::new(3, 5, 13) };
    *release >= first
}

/// A cluster version has no patch level.
pub(crate) fn minor_of(version: &Version) -> Version {
    Version::new(version.major, version.minor, 0)
}
