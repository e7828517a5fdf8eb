//! Finished spans on their way to the exporter. A full queue drops them, so that no call waits.

use std::collections::VecDeque;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use crate::metrics;

pub(super) const MOST_BYTES: usize = 8 << 20;

/// This many of the largest spans fit the 4 MiB that a collector takes by default.
pub(super) const BATCH_SPANS: usize = 512;

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    has_batch: Notify,
}

#[derive(Default)]
struct Waiting {
    spans: VecDeque<(Span, usize)>,
    bytes: usize,
}

impl Queue {
    pub(super) fn push(&self, span: Span) {
        let bytes =
            size_of::<Span>() + span.attributes.len() * size_of::<KeyValue>() + span.encoded_len();
        let mut waiting = self.waiting.lock();
        if waiting.bytes + bytes > MOST_BYTES {
            return metrics::SPANS_DROPPED.inc();
        }
        waiting.bytes += bytes;
        waiting.spans.push_back((span, bytes));
        if waiting.spans.len() == BATCH_SPANS {
            self.has_batch.notify_one();
        }
    }

    pub(super) async fn until_batch_is_full(&self) {
        while self.waiting.lock().spans.len() < BATCH_SPANS {
            self.has_batch.notified().await;
        }
    }

    pub(super) fn take_batch(&self) -> Vec<Span> {
        let Waiting { spans, bytes } = &mut *self.waiting.lock();
        let batch = spans.drain(..spans.len().min(BATCH_SPANS));
        batch.inspect(|(_, freed)| *bytes -= freed).map(|(span, _)| span).collect()
    }
}
