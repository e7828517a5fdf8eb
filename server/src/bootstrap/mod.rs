#![allow(unused_variables)]
use crate::net::*;
use quorate_proto::*;
pub(crate) mod ids {
    pub fn member_id(u: &[crate::net::Url], t: &str) -> u64 {
        todo!()
    }
}
pub(crate) enum Plan {
    Found {
        member_id: u64,
        cluster_id: u64,
        members: Vec<MemberInfo>,
    },
    Join {
        member_id: u64,
        cluster_id: u64,
        members: Vec<MemberInfo>,
        cluster_version: Option<semver::Version>,
    },
    Proxy {
        peer_urls: Vec<Url>,
    },
}
pub(crate) async fn first_start(
    c: &crate::config::Config,
    r: &Resolver,
    p: &crate::peer::PeerClient,
) -> Result<Plan, crate::disk::DiskError> {
    todo!()
}
pub(crate) mod stored {
    use crate::{disk::*, state::*};
    use quorate_proto::*;
    use std::sync::Arc;
    pub struct Stored {
        pub member_id: u64,
        pub cluster_id: u64,
        pub dir: Arc<DataDir>,
        pub wal: quorate_wal::Wal,
        pub store: Store,
        pub state: State,
        pub hard_state: raftpb::HardState,
        pub entries: Vec<raftpb::Entry>,
    }
    pub fn open(d: Arc<DataDir>, r: LocalRules) -> Result<Option<Stored>, DiskError> {
        todo!()
    }
    pub fn create(
        d: Arc<DataDir>,
        r: LocalRules,
        a: u64,
        b: u64,
        f: &[MemberInfo],
    ) -> Result<Stored, DiskError> {
        todo!()
    }
    pub fn force_new_cluster(s: &mut Stored) -> Result<(), DiskError> {
        todo!()
    }
}
