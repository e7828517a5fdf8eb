//! Finds a good copy of a damaged value: in memory, by reading again, or on another member.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use prost::Message;
use quorate_proto::{MemberInfo, error};
use tracing::{error, warn};

use crate::log_limiter::LogLimiter;
use crate::member::peers::{Peers, ask_member};
use crate::member::pipeline::Board;
use crate::metrics;
use crate::runtime::Runtime;
use crate::service::{Party, RpcResult, Work, decode};
use crate::state::{Record, RowKey, Unreadable, View};

/// Takes `Wanted`, and gives `Found`.
pub(in crate::member) const VALUES_ROUTE: &str = "values";

/// An answer takes no further value once it holds this much.
const ANSWER_BYTES: usize = 8 << 20;

const PATIENCE: Duration = Duration::from_secs(3);
const ROOM_POLL: Duration = Duration::from_millis(20);

#[derive(Message)]
struct Wanted {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Description>,
}

/// Members' files differ, so a value is named by its revision. Only who has had it knows the rest.
#[derive(Clone, PartialEq, Message)]
struct Description {
    #[prost(int64, tag = "1")]
    revision: i64,
    #[prost(uint32, tag = "2")]
    sub: u32,
    #[prost(bytes = "bytes", tag = "3")]
    key: Bytes,
    #[prost(uint64, tag = "4")]
    len: u64,
    #[prost(fixed32, tag = "5")]
    checksum: u32,
}

impl Description {
    fn of(record: &Record) -> Self {
        let (RowKey { revision, sub, .. }, value) = (*record.row_key(), record.value());
        let key = Bytes::copy_from_slice(record.key());
        Self { revision, sub, key, len: value.len() as u64, checksum: value.checksum() }
    }

    fn find_in<'a>(&self, view: &'a View) -> Option<&'a Record> {
        let row = RowKey { revision: self.revision, sub: self.sub, is_tombstone: false };
        view.records_from(row).next().filter(|record| Self::of(record) == *self)
    }
}

#[derive(Message)]
struct Found {
    /// In the order asked. One that this member cannot give is empty.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    values: Vec<Bytes>,
}

pub(in crate::member) struct Mender {
    runtime: Runtime,
    board: Arc<Board>,
    peers: Arc<Peers>,
    party: Party,
    lines: LogLimiter,
}

impl Mender {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        peers: Arc<Peers>,
        party: Party,
    ) -> Self {
        Self { runtime, board, peers, party, lines: LogLimiter::default() }
    }

    /// Like `mend`, and has the values beside them checked afterwards.
    pub(super) async fn mend_for_reader(&self, records: Vec<Record>) -> RpcResult<()> {
        let mended = self.mend(records).await?;
        mended.into_iter().take(1).for_each(|record| self.board.repairs.report(record));
        Ok(())
    }

    /// Checks the records' stored values, and has the damaged ones rewritten, which it gives. Those
    /// that nobody has stay lost.
    pub(super) async fn mend(&self, records: Vec<Record>) -> RpcResult<Vec<Record>> {
        let room = async {
            while !self.board.repairs.has_room() {
                self.runtime.sleep(ROOM_POLL).await;
            }
        };
        self.runtime.timeout(PATIENCE, room).await.map_err(|_| error::TOO_MANY_REQUESTS)?;
        let (mut damaged, causes) = self.party.run(Work::FewValues, |_| examine(records)).await?;
        let lost = || damaged.iter().filter(|it| it.value().is_lost()).collect::<Vec<_>>();
        let (wanted, others) = (lost(), self.board.other_members());
        let mut asked: FuturesUnordered<_> =
            others.iter().map(|it| self.ask(it, &wanted)).collect();
        while !lost().is_empty()
            && let Some(found) = asked.next().await
        {
            for (value, bytes) in wanted.iter().map(|record| record.value()).zip(found) {
                if value.is_lost() && value.matches(&bytes) {
                    value.hold(&bytes);
                }
            }
        }
        drop(asked);
        self.log(&causes);
        damaged.retain(|record| !record.value().is_lost());
        self.board.repairs.rewrite(damaged.clone());
        Ok(damaged)
    }

    fn log(&self, causes: &[Unreadable]) {
        let (lost, mended): (Vec<_>, Vec<_>) =
            causes.iter().partition(|it| it.record.value().is_lost());
        metrics::VALUES_MENDED.inc_by(mended.len() as u64);
        metrics::VALUES_NOT_MENDED.inc_by(lost.len() as u64);
        if let Some(first) = lost.first().filter(|_| self.lines.admit("lost").is_some()) {
            error!(values = lost.len(), %first, "no other member gave a good copy of a value");
        }
        if let Some(first) = mended.first().filter(|_| self.lines.admit("mended").is_some()) {
            let (path, cause) = (first.damage.path.display(), &first.damage.cause);
            warn!(values = mended.len(), %path, cause, "mended damaged values; check the disk");
        }
    }

    async fn ask(&self, member: &MemberInfo, records: &[&Record]) -> Vec<Bytes> {
        let values = records.iter().copied().map(Description::of).collect();
        let wanted = &Bytes::from(Wanted { values }.encode_to_vec());
        let ask = |url| async move {
            self.peers.client.extension(&url, VALUES_ROUTE, wanted.clone()).await
        };
        match self.runtime.timeout(PATIENCE, ask_member(Some(member), ask)).await {
            Ok(Ok(Some(answer))) => Found::decode(answer).unwrap_or_default().values,
            _ => Vec::new(),
        }
    }

    /// Answers `VALUES_ROUTE`.
    pub(in crate::member) async fn give_copies(&self, wanted: Bytes) -> RpcResult<Bytes> {
        let (board, view) = (self.board.clone(), self.board.views.current().await);
        let read = move || {
            let (mut found, mut bytes) = (Found::default(), 0);
            for wanted in decode::<Wanted>(wanted)?.values {
                let record = wanted.find_in(&view).filter(|_| bytes < ANSWER_BYTES);
                let value = record.and_then(|record| {
                    let read = record.with_value(Bytes::copy_from_slice);
                    read.map_err(|cause| board.repairs.report(cause.record)).ok()
                });
                bytes += value.as_ref().map_or(0, Bytes::len);
                found.values.push(value.unwrap_or_default());
            }
            Ok(found.encode_to_vec().into())
        };
        self.party.run(Work::ManyValues, |_| read()).await?
    }
}

/// The records that need rewriting, and what is wrong with those that still cannot be read.
fn examine(mut records: Vec<Record>) -> (Vec<Record>, Vec<Unreadable>) {
    let (mut causes, mut bytes) = (Vec::new(), Vec::new());
    records.retain(|record| {
        match record.verify(&mut bytes) {
            // A disk that failed once is not trusted with it again.
            Ok(()) if record.value().is_lost() => record.value().hold(&bytes),
            Ok(()) => {}
            Err(cause) => causes.push(cause),
        }
        record.value().is_damaged()
    });
    (records, causes)
}
