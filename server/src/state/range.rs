//! Reading a range of keys.

use std::cmp::Ordering;

use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};

use super::encoding::Fields;
use super::key_range::Span;
use super::outcome::{Body, RangeResult};
use super::value_sort::ValueSort;
use super::{Effort, Record, RpcResult, View};

/// A reply of no more keys is a page. Kubernetes asks for up to 10,000 at a time.
pub(crate) const PAGE_KEYS: usize = 16 << 10;

/// For fewer keys, trying costs less than counting them first.
const FORESEEN_KEYS: usize = 1024;

/// A range that was too large to build where it was met.
pub(crate) struct UnbuiltRange {
    view: View,
    request: RangeRequest,
    revision: i64,
}

impl UnbuiltRange {
    pub(super) fn build(&self, effort: &Effort) -> Option<RangeResult> {
        let result = self.view.range_at(&self.request, self.revision, effort);
        (!effort.has_run_out()).then_some(result)
    }

    pub(super) fn most_keys(&self) -> usize {
        self.view.most_keys_of_range(&self.request, None)
    }

    /// Only its count can take long, if much has been written since its revision.
    pub(super) fn is_page(&self) -> bool {
        let RangeRequest { limit, .. } = self.request;
        (1..=PAGE_KEYS as i64).contains(&limit)
            && self.request.sort_target() == SortTarget::Key
            && !has_filters(&self.request)
    }
}

impl View {
    pub(crate) fn range(&self, request: &RangeRequest) -> RpcResult<Body> {
        Ok(self.range_or_unbuilt(
            request,
            self.history.readable(request.revision)?,
            &Effort::inline(),
        ))
    }

    /// `revision` must be readable. It takes the place of the request's.
    pub(super) fn range_or_unbuilt(
        &self,
        request: &RangeRequest,
        revision: i64,
        effort: &Effort,
    ) -> Body {
        if request.range_end.is_empty() {
            return Body::Range(self.range_at(request, revision, &Effort::unlimited()));
        }
        match self.range_at(request, revision, effort) {
            result if !effort.has_run_out() => Body::Range(result),
            _ => Body::Unbuilt(
                UnbuiltRange { view: self.clone(), request: request.clone(), revision }.into(),
            ),
        }
    }

    fn range_at(&self, request: &RangeRequest, revision: i64, effort: &Effort) -> RangeResult {
        let span = Span::new(&request.key, &request.range_end);
        let fields = self.fields_for(request);
        if request.count_only {
            let count = self.history.count(span, revision, effort);
            return RangeResult {
                records: Vec::new(),
                fields,
                more: false,
                count,
                value_sort: None,
            };
        }

        let (target, order) = (request.sort_target(), request.sort_order());
        let limit = limit_of(request);
        let is_filtered = has_filters(request);
        // Given a target but no order, etcd sorts only the keys that it fetches for the limit.
        let sorts_all = target != SortTarget::Key && (order != SortOrder::None || is_filtered);
        let wanted = if sorts_all { usize::MAX } else { limit.saturating_add(1) };
        let is_reversed = target == SortTarget::Key && order == SortOrder::Descend;

        let mut seen = 0;
        if wanted > FORESEEN_KEYS && !span.is_single() {
            effort.foresee(wanted.min(self.history.count_now(span)));
        }
        let live = self
            .history
            .live_while(span, revision, is_reversed, || effort.spend(1))
            .inspect(|_| seen += 1);
        let matching = live.filter(|record| !is_filtered || passes_filters(request, record));
        let mut found: Vec<&Record> = matching.take(wanted).collect();
        let count =
            if found.len() < wanted { seen } else { self.history.count(span, revision, effort) };
        if effort.has_run_out() {
            found.clear();
        }
        let more = found.len() > limit;
        let mut value_sort = None;
        match target {
            SortTarget::Key => found.truncate(limit),
            SortTarget::Value => {
                value_sort = Some(ValueSort { limit, is_descending: order == SortOrder::Descend });
            }
            _ => keep_first_sorted(&mut found, limit, target, order),
        }
        let records = found.iter().copied().cloned().collect();
        RangeResult { records, fields, more, count, value_sort }
    }

    pub(super) fn fields_for(&self, request: &RangeRequest) -> Fields {
        if !request.keys_only {
            Fields::All
        } else if request.sort_target() == SortTarget::Value || self.is_before_minor(7) {
            Fields::NoValue
        } else {
            // etcd 3.7 answers from its index, which does not know leases.
            Fields::NoValueOrLease
        }
    }
}

pub(super) fn limit_of(request: &RangeRequest) -> usize {
    usize::try_from(request.limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX)
}

pub(super) fn has_filters(request: &RangeRequest) -> bool {
    request.min_mod_revision != 0
        || request.max_mod_revision != 0
        || request.min_create_revision != 0
        || request.max_create_revision != 0
}

fn passes_filters(request: &RangeRequest, record: &Record) -> bool {
    let within = |min, revision, max| revision >= min && (max == 0 || revision <= max);
    within(request.min_mod_revision, record.mod_revision(), request.max_mod_revision)
        && within(
            request.min_create_revision,
            record.create_revision(),
            request.max_create_revision,
        )
}

/// Ties stay in key order, whichever way the sort runs.
fn keep_first_sorted(found: &mut Vec<&Record>, limit: usize, target: SortTarget, order: SortOrder) {
    let compare = |a: &&Record, b: &&Record| {
        let ascending = match target {
            SortTarget::Key | SortTarget::Value => Ordering::Equal,
            SortTarget::Version => a.version().cmp(&b.version()),
            SortTarget::Create => a.create_revision().cmp(&b.create_revision()),
            SortTarget::Mod => a.mod_revision().cmp(&b.mod_revision()),
        };
        let ordering = if order == SortOrder::Descend { ascending.reverse() } else { ascending };
        ordering.then_with(|| a.key().cmp(b.key()))
    };
    if found.len() > limit {
        found.select_nth_unstable_by(limit, compare);
        found.truncate(limit);
    }
    found.sort_unstable_by(compare);
}
