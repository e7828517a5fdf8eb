use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::RangeRequest;

use super::queue::{BATCH_SPANS, MOST_BYTES};
use super::*;
use crate::runtime::Runtime;
use crate::service::TraceHeaders;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn headers(parent: &str) -> TraceHeaders {
    TraceHeaders { parent: parent.into(), state: None }
}

fn drain(queue: &Queue) -> Vec<Span> {
    std::iter::repeat_with(|| queue.take_batch())
        .take_while(|it| !it.is_empty())
        .flatten()
        .collect()
}

#[test]
fn the_caller_decides_and_the_rate_applies_to_calls_without_a_valid_parent() {
    let cases = [
        (format!("00-{TRACE}-b7ad6b7169203331-01"), [true, true]),
        (format!("00-{TRACE}-b7ad6b7169203331-00"), [false, false]),
        (format!("00-{TRACE}-0000000000000000-01"), [false, true]),
        (format!("ff-{TRACE}-b7ad6b7169203331-01"), [false, true]),
        (format!("00-{TRACE}-b7ad6b7169203331-1"), [false, true]),
        (format!("00-{TRACE}-+7ad6b7169203331-01"), [false, true]),
        (format!("0-{TRACE}-abc-01"), [false, true]),
        ("00-é--".into(), [false, true]),
        (String::new(), [false, true]),
    ];
    for (parent, expected) in cases {
        let is_sampled = |rate| Tracer::new(rate).sample(Some(&headers(&parent))).is_some();
        assert_eq!([0, 1_000_000].map(is_sampled), expected, "{parent}");
    }
}

#[test]
fn only_a_valid_state_is_kept() {
    let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
    for (state, kept) in [("a=1,b=2", Some("a=1,b=2")), ("not a list", None)] {
        let headers = TraceHeaders { state: Some(state.into()), ..headers(&parent) };
        assert_eq!(Tracer::new(0).sample(Some(&headers)).unwrap().state(), kept);
    }
}

#[test]
fn the_rate_is_per_million() {
    let tracer = Tracer::new(100_000);
    let sampled = (0..20_000).filter_map(|_| tracer.sample(None)).count();
    assert!((1500..2500).contains(&sampled), "{sampled}");
}

#[test]
fn a_full_queue_drops_and_counts_spans_until_it_is_emptied() {
    let queue = Queue::default();
    let span = Span { name: "n".repeat(1 << 20), ..Span::default() };
    for _ in 0..2 {
        let dropped_before = crate::metrics::SPANS_DROPPED.get();
        (0..20).for_each(|_| queue.push(span.clone()));
        let kept = drain(&queue).len();
        assert_eq!(kept, (MOST_BYTES >> 20) - 1);
        assert_eq!(crate::metrics::SPANS_DROPPED.get() - dropped_before, 20 - kept as u64);
    }
}

#[test]
fn a_batch_of_spans_with_huge_binary_keys_fits_a_collectors_message() {
    let key = bytes::Bytes::from(vec![0xff; 1 << 20]);
    let request = RangeRequest { key: key.clone(), range_end: key, ..Default::default() };
    let (_, attributes) =
        operation::describe(Method::Range, request.encode_to_vec().into()).unwrap();
    assert!(Span { attributes, ..Span::default() }.encoded_len() * BATCH_SPANS < 2 << 20);
}

#[tokio::test]
async fn a_stage_is_recorded_once_and_only_within_a_trace() {
    let (tracer, runtime) = (Tracer::new(1_000_000), Runtime::current());
    let (trace, earlier) = (tracer.sample(None).unwrap(), Instant::now() - Duration::from_secs(1));
    drop(StageSpan::begin("outside", &runtime));
    trace.enter(|| {
        drop(StageSpan::begin("abandoned", &runtime));
        StageSpan::begin("ended before it began", &runtime).end_at(earlier);
    });
    let [abandoned, ended] = &drain(&tracer.queue)[..] else { panic!("not two spans") };
    assert_eq!(abandoned.name, "abandoned");
    assert_eq!(ended.start_time_unix_nano, ended.end_time_unix_nano);
}
