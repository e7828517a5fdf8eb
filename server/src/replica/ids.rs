//! Member and cluster IDs, which every founder must derive alike, be it quorate or etcd.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use quorate_proto::MemberInfo;

/// `token` is the cluster's for a founder, and the Unix time in seconds for a member added later.
pub(crate) fn member_id(peer_urls: &[impl ToString], token: &str) -> u64 {
    let mut urls: Vec<_> = peer_urls.iter().map(ToString::to_string).collect();
    urls.sort();
    hash((urls.concat() + token).as_bytes())
}

pub(crate) fn cluster_id(founder_ids: impl IntoIterator<Item = u64>) -> u64 {
    let mut ids: Vec<_> = founder_ids.into_iter().map(u64::to_be_bytes).collect();
    ids.sort();
    hash(ids.as_flattened())
}

/// The members of a new cluster, in ascending order of ID.
pub(crate) fn founders(
    cluster: &BTreeMap<String, Vec<impl ToString>>,
    token: &str,
) -> Vec<MemberInfo> {
    let mut members = Vec::new();
    for (name, urls) in cluster {
        let mut peer_urls: Vec<_> = urls.iter().map(ToString::to_string).collect();
        peer_urls.sort();
        let (id, name) = (member_id(urls, token), name.clone());
        members.push(MemberInfo { id, name, peer_urls, ..MemberInfo::default() });
    }
    members.sort_by_key(|member| member.id);
    members
}

fn hash(bytes: &[u8]) -> u64 {
    let digest = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
    u64::from_be_bytes(*digest.as_ref().first_chunk().expect("SHA-1 gives 20 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_member_has_the_ids_that_etcd_gives_it() {
        let id = member_id(&["http://localhost:2380"], "etcd-cluster");
        assert_eq!((id, cluster_id([id])), (0x8e9e05c52164694d, 0xcdf818194e3a8c32));
    }

    #[test]
    fn order_does_not_matter() {
        assert_eq!(member_id(&["b", "a"], "t"), member_id(&["a", "b"], "t"));
        assert_eq!(cluster_id([1 << 8, 2]), cluster_id([2, 1 << 8]));
    }
}
