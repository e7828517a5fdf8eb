//! Raft messages on the wire: a big-endian `u64` length, then the message.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message as _;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use quorate_proto::raftpb::{Message, MessageType};

use crate::logging::describe_member;

/// etcd's limit.
pub(super) const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// A decoded entry is far larger than an empty one on the wire, so bytes alone bound nothing.
const MAX_MESSAGE_FIELDS: usize = 1 << 20;

/// A smaller message is copied. Left in place, one small entry in the log would keep a whole read
/// buffer alive.
const LEAST_SHARED_BYTES: usize = 16 << 10;

const LENGTH_BYTES: usize = size_of::<u64>();

#[derive(Debug, thiserror::Error)]
pub(super) enum BadMessage {
    #[error("a message of {claimed} bytes is over the limit of {limit}")]
    TooLong { claimed: u64, limit: usize },
    #[error("a message holds over {MAX_MESSAGE_FIELDS} entries")]
    TooManyEntries,
    #[error(transparent)]
    Undecodable(#[from] prost::DecodeError),
    #[error("a message of type {0} does not belong here")]
    Type(i32),
    #[error("a message is addressed to member {}", describe_member(*.0))]
    Receiver(u64),
    #[error("a message claims to be from member {}", describe_member(*.0))]
    Sender(u64),
}

pub(super) fn encode(message: &Message, out: &mut BytesMut) {
    let len = message.encoded_len();
    out.reserve(LENGTH_BYTES + len);
    out.put_u64(len as u64);
    message.encode_raw(out);
}

/// The entries are slices of `frame`.
pub(super) fn decode(frame: Bytes) -> Result<Message, BadMessage> {
    if frame.len() > 2 * MAX_MESSAGE_FIELDS {
        check_field_count(&frame)?;
    }
    Ok(Message::decode(frame)?)
}

fn check_field_count(mut frame: &[u8]) -> Result<(), BadMessage> {
    for _ in 0..MAX_MESSAGE_FIELDS {
        if frame.is_empty() {
            return Ok(());
        }
        let (tag, wire_type) = decode_key(&mut frame)?;
        skip_field(wire_type, tag, &mut frame, DecodeContext::default())?;
    }
    Err(BadMessage::TooManyEntries)
}

/// What keeps an idle `message` stream open.
pub(super) fn link_heartbeat() -> Message {
    Message { r#type: MessageType::MsgHeartbeat.into(), ..Message::default() }
}

pub(super) fn is_link_heartbeat(message: &Message) -> bool {
    message.r#type == MessageType::MsgHeartbeat as i32 && message.from == 0 && message.to == 0
}

/// Checks any message but a snapshot, which has a route of its own.
pub(super) fn admit(message: &mut Message, sender: u64, receiver: u64) -> Result<(), BadMessage> {
    use MessageType::*;
    let may_be_forwarded = match MessageType::try_from(message.r#type) {
        Ok(MsgProp | MsgReadIndex | MsgTransferLeader) => true,
        Ok(MsgHup | MsgBeat | MsgUnreachable | MsgSnapStatus | MsgCheckQuorum | MsgSnap)
        | Err(_) => return Err(BadMessage::Type(message.r#type)),
        Ok(_) => false,
    };
    // etcd 3.4 and 3.5 put an empty one in every message.
    message.snapshot = None;
    check_address(message, if may_be_forwarded { message.from } else { sender }, receiver)
}

pub(super) fn admit_snapshot(
    message: &Message,
    sender: u64,
    receiver: u64,
) -> Result<(), BadMessage> {
    if message.r#type != MessageType::MsgSnap as i32 || message.snapshot.is_none() {
        return Err(BadMessage::Type(message.r#type));
    }
    check_address(message, sender, receiver)
}

fn check_address(message: &Message, sender: u64, receiver: u64) -> Result<(), BadMessage> {
    if message.to != receiver {
        return Err(BadMessage::Receiver(message.to));
    }
    if message.from != sender {
        return Err(BadMessage::Sender(message.from));
    }
    Ok(())
}

/// Cuts a byte stream into messages. It holds what has arrived, never what a length promises.
pub(super) struct Frames {
    pending: BytesMut,
    limit: usize,
}

impl Frames {
    pub(super) fn new(limit: usize) -> Self {
        Self { pending: BytesMut::new(), limit }
    }

    /// Copies only when a message is unfinished and `piece` does not adjoin it in memory.
    pub(super) fn push(&mut self, piece: BytesMut) {
        self.pending.unsplit(piece);
    }

    pub(super) fn next(&mut self) -> Result<Option<Message>, BadMessage> {
        let Some((length, rest)) = self.pending.split_first_chunk::<LENGTH_BYTES>() else {
            return Ok(None);
        };
        let claimed = u64::from_be_bytes(*length);
        if claimed > self.limit as u64 {
            return Err(BadMessage::TooLong { claimed, limit: self.limit });
        }
        let Some(frame) = rest.get(..claimed as usize) else { return Ok(None) };
        let len = frame.len();
        let frame = if len < LEAST_SHARED_BYTES {
            let copy = Bytes::copy_from_slice(frame);
            self.pending.advance(LENGTH_BYTES + len);
            copy
        } else {
            self.pending.advance(LENGTH_BYTES);
            self.pending.split_to(len).freeze()
        };
        if self.pending.is_empty() {
            // Lets the reader use its buffer again.
            self.pending = BytesMut::new();
        }
        decode(frame).map(Some)
    }

    /// What followed the last message.
    pub(super) fn into_rest(self) -> Bytes {
        self.pending.freeze()
    }
}
