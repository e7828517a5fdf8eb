//! What a request came to, and its reply. Outcomes hold pointers to records, not copies.

use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::{AlarmMember, Member, ResponseHeader};

use super::auth::AuthOutcome;
use super::encoding::{Encoding, Fields};
use super::range::UnbuiltRange;
use super::value_sort::ValueSort;
use super::{Effort, Lease, Record, Unreadable, Unsent};

pub(crate) struct Outcome {
    pub revision: i64,
    pub body: Body,
}

pub(crate) enum Body {
    /// The reply has nothing but its header, or nobody here waits for it.
    Empty,
    Range(RangeResult),
    Unbuilt(Box<UnbuiltRange>),
    Put {
        previous: Option<Record>,
    },
    DeleteRange {
        deleted: usize,
        previous: Vec<Record>,
    },
    Txn(TxnResult),
    LeaseGranted {
        id: i64,
        ttl: i64,
    },
    /// With the keys that it had. The reply has only its header.
    LeaseRevoked(Box<Lease>),
    Alarms(Vec<AlarmMember>),
    /// The members after a conf change. It encodes as the reply to any but MemberAdd.
    Members(Vec<MemberInfo>),
    Auth(AuthOutcome),
}

pub(crate) struct RangeResult {
    pub records: Vec<Record>,
    pub(super) fields: Fields,
    pub more: bool,
    pub count: usize,
    /// What is still to be done to `records`.
    pub(super) value_sort: Option<ValueSort>,
}

pub(crate) struct TxnResult {
    pub succeeded: bool,
    pub responses: Vec<Outcome>,
}

/// What must be done to an outcome before it is encoded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remainder {
    /// No more than this many will be in the reply.
    pub keys: usize,
    pub unbuilt_pages: usize,
    pub unbuilt_others: usize,
    /// The records that are to be sorted by value.
    pub unsorted: Option<usize>,
}

impl Remainder {
    pub(crate) fn is_built(&self) -> bool {
        self.unbuilt_pages + self.unbuilt_others == 0
    }

    fn add(&mut self, outcome: &Outcome) {
        match &outcome.body {
            Body::Range(RangeResult { records, value_sort, .. }) => {
                self.keys += records.len();
                if value_sort.is_some() {
                    *self.unsorted.get_or_insert(0) += records.len();
                }
            }
            Body::Unbuilt(range) => {
                self.keys += range.most_keys();
                *if range.is_page() {
                    &mut self.unbuilt_pages
                } else {
                    &mut self.unbuilt_others
                } += 1;
            }
            Body::DeleteRange { previous, .. } => self.keys += previous.len(),
            Body::Txn(txn) => txn.responses.iter().for_each(|response| self.add(response)),
            _ => {}
        }
    }
}

impl Outcome {
    pub(crate) fn remainder(&self) -> Remainder {
        let mut remainder = Remainder::default();
        remainder.add(self);
        remainder
    }

    /// Builds ranges in order, until `effort` runs out. Before each further one it asks `goes_on`.
    pub(crate) fn build(&mut self, effort: &Effort, goes_on: &dyn Fn() -> bool) -> bool {
        match &mut self.body {
            Body::Unbuilt(range) => {
                range.build(effort).map(|range| self.body = Body::Range(range)).is_some()
                    && goes_on()
            }
            Body::Txn(txn) => txn.responses.iter_mut().all(|it| it.build(effort, goes_on)),
            _ => true,
        }
    }

    /// It blocks, which is why apply leaves it to whoever replies. After a failure it may be
    /// repeated. If `effort` runs out, the outcome is of no more use.
    pub(crate) fn sort_by_values(&mut self, effort: &Effort) -> Result<(), Unreadable> {
        match &mut self.body {
            Body::Range(RangeResult { records, value_sort, .. }) => {
                value_sort.iter().try_for_each(|sort| sort.run(records, effort))?;
                *value_sort = None;
                Ok(())
            }
            Body::Txn(txn) => txn.responses.iter_mut().try_for_each(|it| it.sort_by_values(effort)),
            _ => Ok(()),
        }
    }

    /// All that remains, on the calling thread.
    #[cfg(any(fuzzing, test))]
    pub(crate) fn completed(mut self) -> Result<Self, Unreadable> {
        self.build(&Effort::unlimited(), &|| true);
        self.sort_by_values(&Effort::unlimited()).map(|()| self)
    }

    /// The RPC's response. The header's revision is replaced with the outcome's.
    pub(crate) fn encode(self, header: ResponseHeader) -> Unsent {
        self.into_encoding(header).finish()
    }

    /// A range, as the only `RangeStreamResponse` of its stream.
    pub(crate) fn encode_as_chunk(self, header: ResponseHeader) -> Unsent {
        let mut chunk = Encoding::default();
        chunk.nested(1, self.into_encoding(header));
        chunk.finish()
    }

    fn into_encoding(self, header: ResponseHeader) -> Encoding {
        let header = ResponseHeader { revision: self.revision, ..header };
        let mut out = Encoding::default();
        if !matches!(self.body, Body::Auth(_)) {
            out.message(1, &header);
        }
        match self.body {
            Body::Empty | Body::LeaseRevoked(_) => {}
            Body::Range(range) => range.encode(&mut out),
            Body::Unbuilt(_) => unreachable!("ranges are built before they are encoded"),
            Body::Put { previous } => out.records(2, Vec::from_iter(previous), Fields::All),
            Body::DeleteRange { deleted, previous } => {
                out.number(2, deleted as u64);
                out.records(3, previous, Fields::All);
            }
            Body::Txn(txn) => txn.encode(&mut out),
            Body::LeaseGranted { id, ttl } => {
                out.number(2, id as u64);
                out.number(3, ttl as u64);
            }
            Body::Alarms(alarms) => alarms.iter().for_each(|alarm| out.message(2, alarm)),
            Body::Members(members) => {
                members.iter().for_each(|member| out.message(2, &Member::from(member)));
            }
            Body::Auth(auth) => out.raw(&auth.encode(header)),
        }
        out
    }
}

impl RangeResult {
    pub(super) fn encode(self, out: &mut Encoding) {
        out.records(2, self.records, self.fields);
        out.number(3, self.more.into());
        out.number(4, self.count as u64);
    }
}

impl TxnResult {
    fn encode(self, out: &mut Encoding) {
        out.number(2, self.succeeded.into());
        for response in self.responses {
            let response_op_field = match response.body {
                Body::Range(_) => 1,
                Body::Put { .. } => 2,
                Body::DeleteRange { .. } => 3,
                _ => 4,
            };
            let mut op = Encoding::default();
            op.nested(response_op_field, response.into_encoding(ResponseHeader::default()));
            out.nested(3, op);
        }
    }
}
