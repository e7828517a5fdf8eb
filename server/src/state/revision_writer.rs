//! Changing keys. All the changes of one entry share a revision.

use bytes::Bytes;
use quorate_proto::etcdserverpb::{DeleteRangeRequest, PutRequest};
use quorate_proto::mvccpb::KeyValue;

use super::key_range::Span;
use super::outcome::{Body, Outcome, TxnResult};
use super::txn::{Step, TxnPlan};
use super::{Change, Effort, Record, RowKey, State};

/// The writes of one entry, which have been validated and cannot fail.
pub(super) struct RevisionWriter<'a> {
    state: &'a mut State,
    next_row: RowKey,
    /// Without it, nothing is read for the sake of the reply.
    wants_result: bool,
    /// For all the ranges of a txn. Those that need more are built off the apply thread.
    effort: Effort<'static>,
}

impl State {
    pub(super) fn write(&mut self, wants_result: bool) -> RevisionWriter<'_> {
        let next_row = RowKey::first_of(self.view.revision().saturating_add(1));
        RevisionWriter { state: self, next_row, wants_result, effort: Effort::inline() }
    }
}

impl RevisionWriter<'_> {
    pub(super) fn put(&mut self, request: &PutRequest, value: Bytes) -> Body {
        self.state.tally.puts += 1;
        let previous = self.append(&request.key, |row, live| {
            // etcd's check for a key that a txn changes twice has gaps.
            let value = match live {
                None if request.ignore_value => Bytes::new(),
                Some(live) if request.ignore_value && live.mod_revision() == row.revision => {
                    live.with_value(Bytes::copy_from_slice).expect("it is not stored yet")
                }
                _ => value,
            };
            let key_value = KeyValue {
                key: request.key.clone(),
                create_revision: live.map_or(row.revision, Record::create_revision),
                mod_revision: row.revision,
                version: live.map_or(0, Record::version).saturating_add(1),
                value,
                lease: live.filter(|_| request.ignore_lease).map_or(request.lease, Record::lease),
            };
            Record::new(row, key_value)
        });
        Body::Put { previous: previous.filter(|_| request.prev_kv) }
    }

    pub(super) fn delete_range(&mut self, request: &DeleteRangeRequest) -> Body {
        self.state.tally.deletes += 1;
        let history = &self.state.view.history;
        let span = Span::new(&request.key, &request.range_end);
        let doomed: Vec<Record> = history.live(span, history.revision, false).cloned().collect();
        doomed.iter().for_each(|record| self.delete(record.key()));
        let deleted = doomed.len();
        Body::DeleteRange { deleted, previous: if request.prev_kv { doomed } else { Vec::new() } }
    }

    /// The key must exist.
    pub(super) fn delete(&mut self, key: &[u8]) {
        self.append(key, |row, _| Record::tombstone(row, key));
    }

    pub(super) fn txn(&mut self, plan: TxnPlan<'_>) -> Body {
        self.state.tally.txns += 1;
        let mut responses =
            Vec::with_capacity(if self.wants_result { plan.steps.len() } else { 0 });
        for step in plan.steps {
            let response = match step {
                Step::Range(_) if !self.wants_result => continue,
                Step::Range(request) => self.state.view.planned_range(request, &self.effort),
                Step::Put(request, value) => {
                    let body = self.put(request, value);
                    self.state.outcome(body)
                }
                Step::DeleteRange(request) => {
                    let body = self.delete_range(request);
                    self.state.outcome(body)
                }
                // etcd leaves the header of a nested txn's reply empty.
                Step::Txn(nested) => Outcome { revision: 0, body: self.txn(nested) },
            };
            if self.wants_result {
                responses.push(response);
            }
        }
        Body::Txn(TxnResult { succeeded: plan.succeeded, responses })
    }

    /// Returns the live record that the new one replaces.
    fn append(
        &mut self,
        key: &[u8],
        make: impl FnOnce(RowKey, Option<&Record>) -> Record,
    ) -> Option<Record> {
        let view = &mut self.state.view;
        let (record, replaced) = view.history.append(key, |live| make(self.next_row, live));
        self.next_row.sub += 1;
        if let Some(replaced) = replaced.as_ref().filter(|old| old.lease() != record.lease()) {
            view.leases.detach(replaced);
        }
        view.leases.attach(&record);
        self.state.changes.push(Change::PutRow(record));
        replaced
    }
}
