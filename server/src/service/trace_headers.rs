use http::HeaderValue;

/// What the W3C asks every system to pass on.
const MOST_BYTES: usize = 512;

/// A call's `traceparent` and `tracestate`, as they came. Only a tracer parses them.
pub(crate) struct TraceHeaders {
    pub parent: String,
    pub state: Option<String>,
}

impl TraceHeaders {
    /// They are copied, since a header pins the buffer that it came in.
    pub(crate) fn new(parent: &HeaderValue, state: Option<&HeaderValue>) -> Option<Self> {
        let copy = |value: &HeaderValue| {
            value.to_str().ok().filter(|text| text.len() <= MOST_BYTES).map(str::to_owned)
        };
        Some(Self { parent: copy(parent)?, state: state.and_then(copy) })
    }
}
