//! gRPC's framing of messages and statuses on an HTTP/2 stream.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use quorate_proto::{Code, RpcError};

pub(crate) const HEADER_BYTES: usize = 5;
pub(crate) const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");
const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// What precedes an uncompressed message of `len` bytes.
pub(crate) fn header(len: usize) -> [u8; HEADER_BYTES] {
    let [a, b, c, d] = u32::try_from(len).unwrap_or(u32::MAX).to_be_bytes();
    [0, a, b, c, d]
}

/// A copy of the message behind its header.
pub(crate) fn framed(message: &[u8]) -> Bytes {
    let mut framed = BytesMut::with_capacity(HEADER_BYTES + message.len());
    framed.put_slice(&header(message.len()));
    framed.put_slice(message);
    framed.freeze()
}

pub(crate) struct Message {
    pub compressed: bool,
    pub bytes: Bytes,
}

/// Cuts a stream's data into messages. One that arrives in one piece is not copied.
pub(crate) struct Decoder {
    limit: usize,
    /// The start of a message whose rest is in `fresh` or still to come.
    partial: BytesMut,
    fresh: Bytes,
}

impl Decoder {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, partial: BytesMut::new(), fresh: Bytes::new() }
    }

    pub(crate) fn push(&mut self, data: Bytes) {
        self.partial.extend_from_slice(&std::mem::replace(&mut self.fresh, data));
    }

    pub(crate) fn buffered(&self) -> usize {
        self.partial.len() + self.fresh.len()
    }

    /// False if the stream would be cut short by ending here.
    pub(crate) fn is_empty(&self) -> bool {
        self.buffered() == 0
    }

    /// The flag and the length of the next message, once those have been pushed.
    pub(crate) fn announced(&self) -> Option<(u8, usize)> {
        let mut start = self.partial.iter().chain(&self.fresh).copied();
        let header: [_; HEADER_BYTES] = std::array::from_fn(|_| start.next());
        let [Some(flag), Some(a), Some(b), Some(c), Some(d)] = header else { return None };
        Some((flag, u32::from_be_bytes([a, b, c, d]) as usize))
    }

    /// The next message, once all of it has been pushed.
    pub(crate) fn pop(&mut self) -> Result<Option<Message>, RpcError> {
        let Some((flag, len)) = self.announced() else { return Ok(None) };
        if flag > 1 {
            let text = format!("grpc: received unexpected payload format {flag}");
            return Err(RpcError::new(Code::Internal, text));
        }
        if len > self.limit {
            let text = format!("grpc: received message larger than max ({len} vs. {})", self.limit);
            return Err(RpcError::new(Code::ResourceExhausted, text));
        }
        let total = HEADER_BYTES + len;
        if self.buffered() < total {
            return Ok(None);
        }
        let mut bytes = if self.partial.is_empty() {
            self.fresh.split_to(total)
        } else {
            let missing = total.saturating_sub(self.partial.len());
            self.partial.extend_from_slice(&self.fresh.split_to(missing));
            let mut whole = std::mem::take(&mut self.partial);
            self.partial.extend_from_slice(&whole.split_off(total));
            whole.freeze()
        };
        bytes.advance(HEADER_BYTES);
        Ok(Some(Message { compressed: flag == 1, bytes }))
    }
}

/// Adds how a call ended to its trailers, or to the headers of a reply that has nothing else.
pub(crate) fn write_status(headers: &mut HeaderMap, status: Result<(), &RpcError>) {
    let Err(error) = status else {
        headers.insert(STATUS, HeaderValue::from_static("0"));
        return;
    };
    headers.insert(STATUS, i32::from(error.code).into());
    let message = utf8_percent_encode(&error.message, ESCAPED).to_string();
    headers.extend(HeaderValue::try_from(message).map(|message| (MESSAGE, message)));
}

/// `None` if these headers do not end the call.
pub(crate) fn read_status(headers: &HeaderMap) -> Option<Result<(), RpcError>> {
    let code = Code::from_bytes(headers.get(STATUS)?.as_bytes());
    if code == Code::Ok {
        return Some(Ok(()));
    }
    let message = headers.get(MESSAGE).map(HeaderValue::as_bytes).unwrap_or_default();
    Some(Err(RpcError::new(code, percent_decode(message).decode_utf8_lossy().into_owned())))
}
