//! A range read at one revision, a chunk at a time.

use bytes::Bytes;
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::etcdserverpb::{RangeRequest, ResponseHeader};

use super::encoding::Encoding;
use super::key_range::Span;
use super::outcome::RangeResult;
use super::range::limit_of;
use super::{Effort, RpcResult, Unsent, View};

const FIRST_CHUNK_KEYS: usize = 10;

/// It holds no view between chunks, so a slow reader pins no memory; one that is overtaken by a
/// compaction gets the compacted error.
pub(crate) struct RangeStream {
    /// Its key moves up with each chunk, and its revision is fixed.
    request: RangeRequest,
    header_revision: i64,
    chunk_bytes: usize,
    chunk_keys: usize,
    sent: usize,
    is_done: bool,
}

impl RangeStream {
    /// The request must have passed `check::range_stream`, and not be `is_one_chunk`. Chunks tend
    /// towards `chunk_bytes`, for which etcd uses `--max-request-bytes`.
    pub(crate) fn new(view: &View, request: RangeRequest, chunk_bytes: usize) -> RpcResult<Self> {
        Ok(Self {
            request: RangeRequest { revision: view.history.readable(request.revision)?, ..request },
            header_revision: view.revision(),
            chunk_bytes,
            chunk_keys: FIRST_CHUNK_KEYS,
            sent: 0,
            is_done: false,
        })
    }

    /// A result sorted by anything but the key cannot be resumed at a key.
    pub(crate) fn is_one_chunk(request: &RangeRequest) -> bool {
        request.count_only || request.sort_target() != SortTarget::Key
    }

    /// The next `RangeStreamResponse`, as `Outcome::encode` gives it, from any view at least as
    /// new as the first. Only the last one carries the header, `more` and `count`.
    pub(crate) fn next_chunk(
        &mut self,
        view: &View,
        header: ResponseHeader,
    ) -> Option<RpcResult<Unsent>> {
        if self.is_done {
            return None;
        }
        let chunk = self.read_chunk(view).inspect_err(|_| self.is_done = true);
        Some(chunk.map(|chunk| {
            let mut response = Encoding::default();
            if self.is_done {
                response.message(1, &ResponseHeader { revision: self.header_revision, ..header });
            }
            chunk.encode(&mut response);
            self.adapt_to(response.len());
            let mut wrapper = Encoding::default();
            wrapper.nested(1, response);
            wrapper.finish()
        }))
    }

    /// The last chunk had about this many.
    pub(crate) fn keys_in_chunk(&self) -> usize {
        self.chunk_keys
    }

    fn read_chunk(&mut self, view: &View) -> RpcResult<RangeResult> {
        let request = &self.request;
        let revision = view.history.readable(request.revision)?;
        let span = Span::new(&request.key, &request.range_end);
        let fields = view.fields_for(request);
        let allowed = limit_of(request) - self.sent;
        let mut live = view.history.live(span, revision, false);
        let records: Vec<_> = live.by_ref().take(self.chunk_keys.min(allowed)).cloned().collect();
        let next_key = live.next().map(|record| Bytes::copy_from_slice(record.key()));
        drop(live);

        let mut chunk = RangeResult { records, fields, more: false, count: 0, value_sort: None };
        match next_key {
            Some(key) if chunk.records.len() < allowed => {
                self.request.key = key;
                self.sent += chunk.records.len();
            }
            _ => {
                self.is_done = true;
                chunk.more = next_key.is_some();
                chunk.count = self.sent + view.history.count(span, revision, &Effort::unlimited());
            }
        }
        Ok(chunk)
    }

    fn adapt_to(&mut self, last_chunk_bytes: usize) {
        if last_chunk_bytes < self.chunk_bytes / 2 {
            self.chunk_keys = self.chunk_keys.saturating_mul(2);
        } else if last_chunk_bytes / 2 > self.chunk_bytes {
            self.chunk_keys = (self.chunk_keys / 2).max(1);
        }
    }
}
