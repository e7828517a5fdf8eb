//! Cuts a request body into its JSON objects as it arrives.

use bytes::{Buf, Bytes, BytesMut};
use quorate_proto::{Code, RpcError};

use crate::service::RpcResult;

/// Objects and lists inside each other. A txn takes three for each level.
const MAX_DEPTH: usize = 127;

/// Finds only where an object ends; whether it is valid is for the parser to say.
pub(super) struct Splitter {
    limit: usize,
    buffer: BytesMut,
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            buffer: BytesMut::new(),
            scanned: 0,
            depth: 0,
            in_string: false,
            escaped: false,
        }
    }

    pub(super) fn push(&mut self, data: &[u8]) {
        self.buffer.extend_from_slice(data);
    }

    pub(super) fn buffered(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn pop(&mut self) -> RpcResult<Option<Bytes>> {
        if self.depth == 0 {
            self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
            if self.buffer.first().is_some_and(|&byte| byte != b'{') {
                return Err(invalid("the body is not a JSON object".into()));
            }
        }
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            match byte {
                _ if self.scanned > self.limit => return Err(too_large(self.limit)),
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' if self.depth == MAX_DEPTH => {
                    return Err(invalid(format!("the JSON nests deeper than {MAX_DEPTH} levels")));
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 {
                return Ok(Some(self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze()));
            }
        }
        Ok(None)
    }

    /// Call at the end of the body, after `pop` has returned `None`.
    pub(super) fn finish(&self) -> RpcResult<()> {
        if self.depth == 0 { Ok(()) } else { Err(invalid("the JSON ends too early".into())) }
    }
}

pub(super) fn too_large(limit: usize) -> RpcError {
    let text = format!("the JSON is larger than {limit} bytes; see --max-request-bytes");
    RpcError::new(Code::ResourceExhausted, text)
}

fn invalid(text: String) -> RpcError {
    RpcError::new(Code::InvalidArgument, text)
}
