//! The keys as they were: from the cluster's history if it reaches that far, or else the archive.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use quorate_proto::{RpcError, error};

use super::Scope;
use super::cluster::{Cluster, explain};
use crate::backup::ArchiveError;
use crate::backup::read::{Checks, Rebuilt, Target, Timeline};
use crate::cli::backup::{Session, Workshop};
use crate::config::Values;
use crate::net::BoxError;
use crate::state::{Record, Unreadable};

/// A write that was made a moment ago may not be in the archive yet.
const ARCHIVE_LAG: Duration = Duration::from_millis(1500);

/// A page has as many keys as would fill this, were each as large as the largest on the last page.
const PAGE_BYTES: usize = 16 << 20;
const FIRST_PAGE_KEYS: usize = 8;
const MOST_PAGE_KEYS: usize = 1000;

pub(super) struct Version {
    pub key: Bytes,
    pub value: Contents,
    pub lease: i64,
    pub mod_revision: i64,
}

pub(super) enum Contents {
    Fetched(Bytes),
    /// It stays on disk until it is needed.
    Archived(Record),
}

impl Contents {
    pub(super) fn read(&self) -> Result<Bytes, Unreadable> {
        match self {
            Self::Fetched(bytes) => Ok(bytes.clone()),
            Self::Archived(record) => record.with_value(Bytes::copy_from_slice),
        }
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Fetched(bytes) => bytes.len(),
            Self::Archived(record) => record.value().len(),
        }
    }
}

/// The keys of a scope at one revision, in order.
pub(super) struct Listing {
    pub revision: i64,
    ready: VecDeque<Version>,
    /// Where the next page of the cluster's begins.
    rest: Option<Bytes>,
    page_keys: usize,
}

impl Listing {
    pub(super) fn live(scope: &Scope, revision: i64) -> Self {
        Self {
            revision,
            ready: VecDeque::new(),
            rest: Some(scope.key.clone()),
            page_keys: FIRST_PAGE_KEYS,
        }
    }

    pub(super) async fn peek(
        &mut self,
        cluster: &mut Cluster<'_>,
        scope: &Scope,
    ) -> Result<Option<Bytes>, RpcError> {
        if let Some(from) = self.rest.take_if(|_| self.ready.is_empty()) {
            let page = cluster.page(scope, from, self.page_keys as i64, self.revision).await?;
            let largest = page.kvs.iter().map(|it| it.key.len() + it.value.len()).max();
            self.page_keys = (PAGE_BYTES / largest.unwrap_or(1).max(1))
                .clamp(1, MOST_PAGE_KEYS.min(4 * self.page_keys));
            self.rest =
                page.kvs.last().filter(|_| page.more).map(|it| [&it.key[..], &[0]].concat().into());
            // Copied, or each one that a plan keeps would keep its whole page.
            self.ready.extend(page.kvs.iter().map(|it| Version {
                key: Bytes::copy_from_slice(&it.key),
                value: Contents::Fetched(Bytes::copy_from_slice(&it.value)),
                lease: it.lease,
                mod_revision: it.mod_revision,
            }));
        }
        Ok(self.ready.front().map(|it| it.key.clone()))
    }

    pub(super) fn take_if_at(&mut self, key: &Bytes) -> Option<Version> {
        self.ready.pop_front_if(|it| it.key == *key)
    }
}

pub(super) struct Past {
    pub keys: Listing,
    /// If it is from the archive: the timeline, and what holds its values.
    pub archived: Option<(String, Rebuilt, Workshop)>,
}

pub(super) async fn find(
    cluster: &mut Cluster<'_>,
    scope: &Scope,
    target: Target,
    values: &Values,
) -> Result<Past, BoxError> {
    let header = cluster.header(scope, 0).await.map_err(explain)?;
    let (has_archive, names_timeline) =
        (values.optional_text("backup-url").is_some(), values.is_given("timeline"));
    match target {
        Target::Revision(revision) if !(has_archive && names_timeline) => {
            match from_history(cluster, scope, revision).await? {
                Some(past) => return Ok(past),
                None if has_archive => {}
                None if revision > header.revision => {
                    return Err(format!("revision {revision} lies ahead; the cluster is at {}", header.revision).into());
                }
                None => {
                    return Err(format!("revision {revision} has been compacted; name an archive that has it with --backup-url").into());
                }
            }
        }
        _ if has_archive => {}
        _ => return Err("a cluster's history has no times; name its archive with --backup-url, or use --to-revision".into()),
    }

    let is_meant = |it: &Timeline| names_timeline || it.id.cluster == header.cluster_id;
    let mut session = Session::open(values).await?;
    if !session.catalog.0.iter().any(is_meant) {
        let others: Vec<_> = session.catalog.0.iter().map(|it| it.id.to_string()).collect();
        return Err(format!(
            "{} has no backup of this cluster, {:x}; to use another's, name one of these with --timeline: {}",
            session.url, header.cluster_id, others.join(", ")
        ).into());
    }
    if matches!(session.catalog.choose(is_meant, target), Err(ArchiveError::Outside(_))) {
        drop(session);
        tokio::time::sleep(ARCHIVE_LAG).await;
        session = Session::open(values).await?;
    }
    let (timeline, stop) = session.locate(is_meant, target).await?;
    // Not the cluster's own history at that revision: it may have been restored to another since.
    let workshop = Workshop::new()?;
    let rebuilt = session.rebuild((timeline, stop), &workshop.dir, Checks::Last).await?;
    let version = |record: &Record| Version {
        key: Bytes::copy_from_slice(record.key()),
        value: Contents::Archived(record.clone()),
        lease: record.lease(),
        mod_revision: record.mod_revision(),
    };
    let ready = rebuilt.state.view().records_in(&scope.key, &scope.end).map(version).collect();
    let keys = Listing { revision: rebuilt.place.revision, ready, rest: None, page_keys: 0 };
    Ok(Past { keys, archived: Some((timeline.id.to_string(), rebuilt, workshop)) })
}

/// `None` if the cluster does not have that revision.
async fn from_history(
    cluster: &mut Cluster<'_>,
    scope: &Scope,
    revision: i64,
) -> Result<Option<Past>, RpcError> {
    match cluster.header(scope, revision).await {
        Ok(_) => Ok(Some(Past { keys: Listing::live(scope, revision), archived: None })),
        Err(refusal) if [error::COMPACTED, error::FUTURE_REVISION].contains(&refusal) => Ok(None),
        Err(error) => Err(error),
    }
}
