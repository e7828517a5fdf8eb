//! The sending half: frames queued for the next write, within the server's windows.

use std::collections::HashMap;

use quorate_harness::Target;
use quorate_proto::{Method, Shape};

use super::{DEFAULT_WINDOW, MAX_FRAME_BYTES, RECEIVE_WINDOW, frame, hpack, put_framed};

pub(crate) struct Outbox {
    bytes: Vec<u8>,
    headers: hpack::Encoder,
    next_stream: u32,
    window: i64,
    initial_stream_window: i64,
    streams: HashMap<u32, Stream>,
    /// The streams that have a backlog.
    blocked: Vec<u32>,
    scratch: Vec<u8>,
}

struct Stream {
    /// Window updates less bytes sent, so that a new initial window applies by itself.
    credit: i64,
    backlog: Vec<u8>,
    ends_with_first_message: bool,
}

impl Outbox {
    pub(super) fn new(target: &Target, token: Option<&str>) -> Self {
        let mut outbox = Self {
            bytes: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            headers: hpack::Encoder::new(target, token),
            next_stream: 1,
            window: DEFAULT_WINDOW,
            initial_stream_window: DEFAULT_WINDOW,
            streams: HashMap::new(),
            blocked: Vec::new(),
            scratch: Vec::new(),
        };
        let settings = [&frame::SETTING_INITIAL_WINDOW[..], &RECEIVE_WINDOW.to_be_bytes()].concat();
        outbox.frame(frame::SETTINGS, 0, 0, &settings);
        outbox.frame(frame::WINDOW_UPDATE, 0, 0, &RECEIVE_WINDOW.to_be_bytes());
        outbox
    }

    /// Starts a call, and returns its stream.
    pub(crate) fn call(&mut self, method: Method) -> u32 {
        let id = self.next_stream;
        self.next_stream += 2;
        write_frame(
            &mut self.bytes,
            frame::HEADERS,
            frame::END_HEADERS,
            id,
            self.headers.encode(method),
        );
        let ends_with_first_message = method.shape() != Shape::TwoWay;
        self.streams.insert(id, Stream { credit: 0, backlog: Vec::new(), ends_with_first_message });
        id
    }

    /// Queues the message that `encode` appends.
    pub(crate) fn send(&mut self, id: u32, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut message = std::mem::take(&mut self.scratch);
        message.clear();
        put_framed(&mut message, encode);

        let was_blocked = self.blocked.contains(&id);
        let framed = if was_blocked { 0 } else { self.frame_data(id, &message) };
        if framed < message.len() {
            self.stream(id).backlog.extend_from_slice(&message[framed..]);
            if !was_blocked {
                self.blocked.push(id);
            }
        }
        self.scratch = message;
    }

    /// Frames as much of `data` as the windows allow, and returns how much that was.
    fn frame_data(&mut self, id: u32, data: &[u8]) -> usize {
        let stream = self.streams.get_mut(&id).expect("an open stream");
        let window = self.window.min(self.initial_stream_window + stream.credit);
        let allowed = data.len().min(window.max(0) as usize);
        self.window -= allowed as i64;
        stream.credit -= allowed as i64;
        let mut left = data.len();
        for piece in data[..allowed].chunks(MAX_FRAME_BYTES) {
            left -= piece.len();
            let is_last = left == 0 && stream.ends_with_first_message;
            let flags = if is_last { frame::END_STREAM } else { 0 };
            write_frame(&mut self.bytes, frame::DATA, flags, id, piece);
        }
        allowed
    }

    /// Moves backlogs into the windows that have opened.
    pub(super) fn unblock(&mut self) {
        for id in std::mem::take(&mut self.blocked) {
            let mut backlog = std::mem::take(&mut self.stream(id).backlog);
            backlog.drain(..self.frame_data(id, &backlog));
            if !backlog.is_empty() {
                self.stream(id).backlog = backlog;
                self.blocked.push(id);
            }
        }
    }

    pub(super) fn widen(&mut self, id: u32, bytes: u32) {
        if id == 0 {
            self.window += i64::from(bytes);
        } else if let Some(stream) = self.streams.get_mut(&id) {
            stream.credit += i64::from(bytes);
        }
    }

    pub(super) fn set_initial_stream_window(&mut self, bytes: u32) {
        self.initial_stream_window = bytes.into();
    }

    /// Forgets a stream, and tells whether it was open.
    pub(super) fn close(&mut self, id: u32) -> bool {
        self.blocked.retain(|&blocked| blocked != id);
        self.streams.remove(&id).is_some()
    }

    pub(super) fn frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        write_frame(&mut self.bytes, kind, flags, id, payload);
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn mark_sent(&mut self, count: usize) {
        self.bytes.drain(..count);
    }

    fn stream(&mut self, id: u32) -> &mut Stream {
        self.streams.get_mut(&id).expect("an open stream")
    }
}

fn write_frame(out: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    out.extend_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend_from_slice(&[kind, flags]);
    out.extend_from_slice(&id.to_be_bytes());
    out.extend_from_slice(payload);
}
