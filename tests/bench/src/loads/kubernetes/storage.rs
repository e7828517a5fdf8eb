//! The calls that kube-apiserver makes for one resource, on that resource's own connection.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use quorate_harness::Target;
use quorate_harness::request::{Op, get, get_prefix, txn, watch_prefix};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{self as pb};
use quorate_proto::mvccpb::KeyValue;
use tokio::sync::Mutex;

use super::resource::{Kind, Resource, Stamp};
use crate::loads::PAGE_KEYS;
use crate::plain::{Connection, Failure, Replies};
use crate::watchers::{check_created, encoder, next_reply};

/// kube-apiserver's defaults: events last an hour, and share a lease up to these limits.
const EVENT_TTL: Duration = Duration::from_secs(3600);
const LEASE_REUSE: Duration = Duration::from_secs(60);
const EVENTS_PER_LEASE: u64 = 1000;

pub(super) struct Storage {
    link: Connection,
    resource: Resource,
    lease: Mutex<Option<SharedLease>>,
}

struct SharedLease {
    id: i64,
    granted_at: Instant,
    events: u64,
}

pub(super) enum Written {
    At(i64),
    /// The object had changed to this.
    Conflict(KeyValue),
}

impl Storage {
    pub(super) async fn connect(target: &Target, resource: Resource) -> Self {
        Self { link: Connection::open(target, None).await, resource, lease: Mutex::default() }
    }

    /// Puts these objects in one txn, and gives its revision.
    pub(super) async fn preload(&self, objects: Range<u64>) -> i64 {
        let request = txn(objects.map(|object| self.put(object, 0).op()));
        let reply: pb::TxnResponse = self.call(Method::Txn, &request).await.expect("a preload");
        revision(reply.header)
    }

    /// Puts the object if it was last written at `known`, which is 0 for a new one.
    pub(super) async fn write(
        &self,
        object: u64,
        stamp: Stamp,
        known: i64,
    ) -> Result<Written, Failure> {
        let lease = if self.resource.kind == Kind::Event { self.event_lease().await? } else { 0 };
        let put = pb::PutRequest { lease, ..self.put(object, stamp) };
        let unchanged = pb::Compare {
            key: put.key.clone(),
            target: CompareTarget::Mod.into(),
            target_union: Some(TargetUnion::ModRevision(known)),
            ..<_>::default()
        };
        let failure = vec![get(&put.key).op()];
        let request = pb::TxnRequest { compare: vec![unchanged], success: vec![put.op()], failure };
        let mut reply: pb::TxnResponse = self.call(Method::Txn, &request).await?;
        match (reply.succeeded, reply.responses.pop().and_then(|step| step.response)) {
            (true, Some(Response::ResponsePut(_))) => Ok(Written::At(revision(reply.header))),
            (false, Some(Response::ResponseRange(mut found))) => {
                Ok(Written::Conflict(found.kvs.pop().expect("no object is lost")))
            }
            wrong => panic!("a txn's reply is {wrong:?}"),
        }
    }

    /// Reads all objects in pages, at the revision of the first page.
    pub(super) async fn list(&self) -> Result<(), Failure> {
        let mut request =
            pb::RangeRequest { limit: PAGE_KEYS as i64, ..get_prefix(self.resource.prefix) };
        let mut left = self.resource.preloaded();
        while left > 0 {
            let page: pb::RangeResponse = self.call(Method::Range, &request).await?;
            if request.revision == 0 {
                request.revision = revision(page.header);
            }
            let expected = (left, left.min(PAGE_KEYS), left > PAGE_KEYS);
            assert_eq!((page.count as u64, page.kvs.len() as u64, page.more), expected);
            let mut last_key = &Bytes::new();
            for stored in &page.kvs {
                self.resource.identify(stored);
                assert!(
                    stored.key > last_key && stored.key >= request.key,
                    "a page is out of order"
                );
                assert!(stored.mod_revision <= request.revision, "a page is newer than its list");
                last_key = &stored.key;
            }
            request.key = [last_key, &b"\0"[..]].concat().into();
            left -= page.kvs.len() as u64;
        }
        Ok(())
    }

    /// A created watch of all objects.
    pub(super) async fn watch(&self, start_revision: i64) -> Replies {
        let create = pb::WatchCreateRequest {
            start_revision,
            prev_kv: true,
            progress_notify: true,
            ..watch_prefix(self.resource.prefix)
        };
        let call = self.link.start(Method::Watch, encoder(create)).await.expect("a watch stream");
        let mut replies = call.replies().await.expect("a watch stream");
        check_created(&next_reply(&mut replies).await);
        replies
    }

    /// Gives the store's current revision.
    pub(super) async fn compact(&self, up_to: i64) -> Result<i64, Failure> {
        let request = pb::CompactionRequest { revision: up_to, physical: false };
        let reply: pb::CompactionResponse = self.call(Method::Compact, &request).await?;
        Ok(revision(reply.header))
    }

    async fn event_lease(&self) -> Result<i64, Failure> {
        let mut shared = self.lease.lock().await;
        shared.take_if(|it| it.events == EVENTS_PER_LEASE || it.granted_at.elapsed() > LEASE_REUSE);
        let lease = match &mut *shared {
            Some(lease) => lease,
            None => {
                let request = pb::LeaseGrantRequest {
                    ttl: (EVENT_TTL + LEASE_REUSE).as_secs() as i64,
                    id: 0,
                };
                let reply: pb::LeaseGrantResponse = self.call(Method::LeaseGrant, &request).await?;
                shared.insert(SharedLease { id: reply.id, granted_at: Instant::now(), events: 0 })
            }
        };
        lease.events += 1;
        Ok(lease.id)
    }

    fn put(&self, object: u64, stamp: Stamp) -> pb::PutRequest {
        let (key, value) = (self.resource.key(object), self.resource.value(object, stamp));
        pb::PutRequest { key, value, ..<_>::default() }
    }

    async fn call<Reply: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> Result<Reply, Failure> {
        let encode = |out: &mut Vec<u8>| {
            out.reserve(request.encoded_len());
            request.encode(out).unwrap();
        };
        Ok(Reply::decode(self.link.call(method, encode).await?).expect("a well-formed reply"))
    }
}

fn revision(header: Option<pb::ResponseHeader>) -> i64 {
    header.expect("a reply has a header").revision
}
