//! What a request came to, and its reply. Outcomes hold pointers to records, not copies.

use std::ops::Add;

use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::{AlarmMember, Member, ResponseHeader};

use super::auth::AuthOutcome;
use super::encoding::{Encoding, Fields};
use super::value_sort::ValueSort;
use super::{Record, Unreadable, Unsent};

pub(crate) struct Outcome {
    pub revision: i64,
    pub body: Body,
}

pub(crate) enum Body {
    /// The reply has nothing but its header, or nobody here waits for it.
    Empty,
    Range(RangeResult),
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

impl Outcome {
    /// Whether `sort_by_values` must come before `encode`.
    /// How many records are still to be sorted by value.
    pub(crate) fn unsorted_count(&self) -> Option<usize> {
        match &self.body {
            Body::Range(range) => range.value_sort.map(|_| range.records.len()),
            Body::Txn(txn) => {
                txn.responses.iter().filter_map(Self::unsorted_count).reduce(Add::add)
            }
            _ => None,
        }
    }

    /// It blocks, which is why apply leaves it to whoever replies. After a failure it may be repeated.
    pub(crate) fn sort_by_values(&mut self) -> Result<(), Unreadable> {
        match &mut self.body {
            Body::Range(RangeResult { records, value_sort, .. }) => {
                value_sort.iter().try_for_each(|sort| sort.run(records))?;
                *value_sort = None;
                Ok(())
            }
            Body::Txn(txn) => txn.responses.iter_mut().try_for_each(Self::sort_by_values),
            _ => Ok(()),
        }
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
            Body::Empty => {}
            Body::Range(range) => range.encode(&mut out),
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
