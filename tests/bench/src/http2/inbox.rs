//! The receiving half: frames in, gRPC messages out.

use std::collections::HashMap;
use std::io;

use super::{FRAME_HEADER_BYTES, MESSAGE_HEADER_BYTES, Outbox, RECEIVE_WINDOW, frame, hpack};

const READ_BYTES: usize = 256 << 10;

pub(crate) enum Event<'a> {
    Message {
        stream: u32,
        message: &'a [u8],
    },
    /// The call ended with status OK.
    End {
        stream: u32,
    },
    /// The call ended with another status, or was reset.
    Failed {
        stream: u32,
        reason: &'a str,
    },
}

pub(super) struct Inbox {
    buffer: Vec<u8>,
    filled: usize,
    frames: Frames,
}

#[derive(Default)]
struct Frames {
    headers: hpack::Decoder,
    has_settings: bool,
    unacknowledged: u32,
    streams: HashMap<u32, Stream>,
    /// The last ended stream's buffer, so that a large one is paged in only once.
    spare: Vec<u8>,
}

struct Stream {
    unacknowledged: u32,
    partial_message: Vec<u8>,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self { buffer: vec![0; READ_BYTES], filled: 0, frames: Frames::default() }
    }

    pub(super) fn has_settings(&self) -> bool {
        self.frames.has_settings
    }

    pub(super) fn space(&mut self) -> &mut [u8] {
        &mut self.buffer[self.filled..]
    }

    pub(super) fn mark_received(&mut self, count: usize) {
        self.filled += count;
    }

    pub(super) fn dispatch(
        &mut self,
        outbox: &mut Outbox,
        mut handle: impl FnMut(&mut Outbox, Event),
    ) -> io::Result<()> {
        let mut rest = &self.buffer[..self.filled];
        while let Some((header, after)) = rest.split_first_chunk::<FRAME_HEADER_BYTES>()
            && let Some((payload, after)) = after.split_at_checked(number(&header[..3]) as usize)
        {
            self.frames.receive(header, payload, outbox, &mut handle)?;
            rest = after;
        }
        let left = rest.len();
        self.buffer.copy_within(self.filled - left..self.filled, 0);
        self.filled = left;
        outbox.unblock();
        Ok(())
    }
}

impl Frames {
    fn receive(
        &mut self,
        header: &[u8; FRAME_HEADER_BYTES],
        payload: &[u8],
        outbox: &mut Outbox,
        handle: &mut impl FnMut(&mut Outbox, Event),
    ) -> io::Result<()> {
        const TRAILERS: u8 = frame::END_HEADERS | frame::END_STREAM;
        let (kind, flags, stream) = (header[3], header[4], number(&header[5..]));
        match (kind, flags) {
            (frame::DATA, 0) => self.receive_data(stream, payload, outbox, handle),
            (frame::HEADERS, frame::END_HEADERS) => self.headers.decode(payload, |_, _| {}),
            (frame::HEADERS, TRAILERS) => {
                let status = self.status(payload);
                outbox.close(stream);
                if let Some(ended) = self.streams.remove(&stream) {
                    let is_whole = ended.partial_message.is_empty();
                    assert!(is_whole || status.is_err(), "a call ended in mid-message");
                    self.spare = ended.partial_message;
                    self.spare.clear();
                }
                match status {
                    Ok(()) => handle(outbox, Event::End { stream }),
                    Err(reason) => handle(outbox, Event::Failed { stream, reason: &reason }),
                }
            }
            (frame::SETTINGS, 0) => {
                for (name, value) in payload.chunks(6).map(|setting| setting.split_at(2)) {
                    if name == frame::SETTING_INITIAL_WINDOW {
                        outbox.set_initial_stream_window(number(value));
                    }
                }
                self.has_settings = true;
                outbox.frame(frame::SETTINGS, frame::ACK, 0, &[]);
            }
            (frame::PING, 0) => outbox.frame(frame::PING, frame::ACK, 0, payload),
            (frame::SETTINGS, frame::ACK) => {}
            (frame::WINDOW_UPDATE, _) => outbox.widen(stream, number(payload)),
            (frame::RST_STREAM, _) => {
                if outbox.close(stream) {
                    self.streams.remove(&stream);
                    let reason = &format!("reset with code {}", number(payload));
                    handle(outbox, Event::Failed { stream, reason });
                }
            }
            (frame::GOAWAY, _) => {
                let reason = format!("the server hung up: {}", payload.escape_ascii());
                return Err(io::Error::other(reason));
            }
            _ => panic!("unexpected frame {header:?}"),
        }
        Ok(())
    }

    fn receive_data(
        &mut self,
        id: u32,
        payload: &[u8],
        outbox: &mut Outbox,
        handle: &mut impl FnMut(&mut Outbox, Event),
    ) {
        let stream = self.streams.entry(id).or_insert_with(|| Stream {
            unacknowledged: 0,
            partial_message: std::mem::take(&mut self.spare),
        });
        for (id, count) in [(0, &mut self.unacknowledged), (id, &mut stream.unacknowledged)] {
            *count += payload.len() as u32;
            if *count >= RECEIVE_WINDOW / 4 {
                outbox.frame(frame::WINDOW_UPDATE, 0, id, &std::mem::take(count).to_be_bytes());
            }
        }
        let mut deliver = |message: &[u8]| handle(outbox, Event::Message { stream: id, message });
        let partial = &mut stream.partial_message;
        if partial.is_empty() {
            partial.extend_from_slice(split_messages(payload, deliver));
        } else {
            partial.extend_from_slice(payload);
            let whole = partial.len() - split_messages(partial, &mut deliver).len();
            partial.drain(..whole);
        }
    }

    fn status(&mut self, trailers: &[u8]) -> Result<(), String> {
        let (mut is_ok, mut reason) = (false, String::new());
        self.headers.decode(trailers, |name, value| match name {
            "grpc-status" => is_ok = value == "0",
            "grpc-message" => reason = value.into(),
            _ => {}
        });
        if is_ok { Ok(()) } else { Err(reason) }
    }
}

/// Delivers the whole messages in `bytes`, and returns what is left.
fn split_messages(mut bytes: &[u8], mut deliver: impl FnMut(&[u8])) -> &[u8] {
    while let Some((header, after)) = bytes.split_first_chunk::<MESSAGE_HEADER_BYTES>()
        && let Some((message, after)) = after.split_at_checked(number(&header[1..]) as usize)
    {
        deliver(message);
        bytes = after;
    }
    bytes
}

fn number(big_endian: &[u8]) -> u32 {
    big_endian.iter().fold(0, |number, &byte| number << 8 | u32::from(byte))
}
