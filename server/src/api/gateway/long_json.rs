//! A large reply as JSON, converted piece by piece as the client reads it.
//!
//! The converter walks the wire format, and descends into each large message. It gives every run of
//! other fields to the conversion that a small reply gets, and splices the texts.
//!
//! JSON lists fields by number, each once, and what has been sent cannot be taken back. So a large
//! message must have its fields in ascending order, as every encoder writes them. One that does not
//! is an error, although protobuf allows it.

#[cfg(test)]
mod tests;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::transcode::{Wrapping, internal, write_json};
use crate::service::{Pieces, Reply, RpcResult};

/// A chunk ends with the field that takes it past this much protobuf. A larger message is entered.
pub(super) const CHUNK_BYTES: usize = 16 << 10;
/// Of large messages inside each other. It is prost's limit for a message that is decoded whole.
const MAX_DEPTH: usize = 100;
const MAX_VARINT_BYTES: usize = 10;

pub(super) struct Converter {
    source: Source,
    chunk_bytes: usize,
    wrapping: Wrapping,
    /// The reply, and the large messages that have been entered. Empty once all is converted.
    open: Vec<Object>,
    /// Fields that are read but not converted. All are the innermost object's current field.
    run: Vec<u8>,
    /// The key of the field being read, and its length or number.
    head: Vec<u8>,
    text: Vec<u8>,
}

impl Converter {
    pub(super) fn new(
        kind: MessageDescriptor,
        reply: Reply,
        wrapping: Wrapping,
        chunk_bytes: usize,
    ) -> Self {
        let mut text = wrapping.0.to_vec();
        let open = vec![Object::open(kind, reply.len(), &mut text)];
        let source = Source::new(reply);
        Self { source, chunk_bytes, wrapping, open, run: Vec::new(), head: Vec::new(), text }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.open.is_empty()
    }

    /// Never empty. It must not be called again after an error, or once all is converted.
    pub(super) async fn next_chunk(&mut self) -> RpcResult<Bytes> {
        loop {
            self.step().await?;
            if !self.text.is_empty() {
                return Ok(std::mem::take(&mut self.text).into());
            }
            tokio::task::yield_now().await;
        }
    }

    async fn step(&mut self) -> RpcResult<()> {
        let enough = self.source.position + self.chunk_bytes;
        while let Some(end) = self.open.last().map(|object| object.end) {
            if self.source.position == end {
                self.convert_run()?;
                self.open.pop().expect("an object is open").close(&mut self.text);
            } else if self.source.position < enough {
                self.read_field(end).await?;
            } else {
                return self.convert_run();
            }
        }
        // The last brace goes out only if the pieces end well, so a broken reply never parses.
        if self.source.has_more().await? {
            return Err(internal("it is longer than announced"));
        }
        self.text.extend(self.wrapping.1);
        Ok(())
    }

    /// `end` is that of the innermost object.
    async fn read_field(&mut self, end: usize) -> RpcResult<()> {
        let (number, wire_type, len) = self.read_head(end).await?;
        let Some(field) = innermost(&mut self.open).kind.get_field(number) else {
            return self.source.read(len, |_| ()).await;
        };
        if innermost(&mut self.open).field.as_ref() != Some(&field) {
            self.convert_run()?;
        }
        innermost(&mut self.open).move_to(&field, &mut self.text)?;
        if len > self.chunk_bytes
            && wire_type == WireType::LengthDelimited
            && let Kind::Message(kind) = field.kind()
        {
            return self.enter(kind, len);
        }
        self.run.reserve(self.head.len() + len);
        self.run.extend(&self.head);
        self.source.read(len, |bytes| self.run.extend(bytes)).await
    }

    /// The field's number and type, and how many of its bytes follow `head`.
    async fn read_head(&mut self, end: usize) -> RpcResult<(u32, WireType, usize)> {
        self.head.clear();
        let mut key = self.source.read_varint(&mut self.head).await?;
        let (number, wire_type) = decode_key(&mut key).map_err(internal)?;
        let len = match wire_type {
            WireType::Varint | WireType::LengthDelimited => {
                let mut varint = self.source.read_varint(&mut self.head).await?;
                let value = decode_varint(&mut varint).map_err(internal)?;
                if wire_type == WireType::Varint { 0 } else { value }
            }
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return Err(internal("it holds a group")),
        };
        match end.checked_sub(self.source.position) {
            Some(left) if len <= left as u64 => Ok((number, wire_type, len as usize)),
            _ => Err(internal(format!("field {number} runs past the end of its message"))),
        }
    }

    fn enter(&mut self, kind: MessageDescriptor, len: usize) -> RpcResult<()> {
        if self.open.len() > MAX_DEPTH {
            return Err(internal(format!("it nests deeper than {MAX_DEPTH} levels")));
        }
        self.convert_run()?;
        innermost(&mut self.open).begin_value(&mut self.text);
        self.open.push(Object::open(kind, self.source.position + len, &mut self.text));
        Ok(())
    }

    fn convert_run(&mut self) -> RpcResult<()> {
        if self.run.is_empty() {
            return Ok(());
        }
        let (object, run) = (innermost(&mut self.open), std::mem::take(&mut self.run));
        let mut json = Vec::with_capacity(run.len() * 3 / 2 + 32);
        write_json(object.kind.clone(), run.into(), &mut json)?;
        // It is `{"name":value}` or `{"name":[values]}`, or else `{}` for a default value.
        let Some(colon) = json.iter().position(|&byte| byte == b':') else { return Ok(()) };
        let brackets = usize::from(object.is_at_list());
        let values = &json[colon + 1 + brackets..json.len() - 1 - brackets];
        object.begin_value(&mut self.text);
        // With room for what closes a large value, which would otherwise double the buffer.
        self.text.reserve(values.len() + 64);
        self.text.extend(values);
        Ok(())
    }
}

fn innermost(open: &mut [Object]) -> &mut Object {
    open.last_mut().expect("fields are read only while an object is open")
}

/// A message whose JSON has begun. It writes the names and the punctuation.
struct Object {
    kind: MessageDescriptor,
    /// The position in the reply at which the message ends.
    end: usize,
    /// The field that was read last.
    field: Option<FieldDescriptor>,
    /// Whether that field's name has been written.
    is_named: bool,
    is_empty: bool,
    chosen: Vec<OneofDescriptor>,
}

impl Object {
    fn open(kind: MessageDescriptor, end: usize, text: &mut Vec<u8>) -> Self {
        text.push(b'{');
        Self { kind, end, field: None, is_named: false, is_empty: true, chosen: Vec::new() }
    }

    fn is_at_list(&self) -> bool {
        self.field.as_ref().is_some_and(FieldDescriptor::is_list)
    }

    /// Refuses a field that would change or precede what has been written.
    fn move_to(&mut self, next: &FieldDescriptor, text: &mut Vec<u8>) -> RpcResult<()> {
        let last = self.field.as_ref().map_or(0, FieldDescriptor::number);
        if next.number() == last && next.is_list() {
            return Ok(());
        }
        let oneof = next.containing_oneof();
        if next.number() <= last || oneof.as_ref().is_some_and(|it| self.chosen.contains(it)) {
            return Err(internal(format!("{} is out of order", next.full_name())));
        }
        self.chosen.extend(oneof);
        self.end_field(text);
        self.field = Some(next.clone());
        Ok(())
    }

    /// Writes what precedes the current field's value, or more items of its list.
    fn begin_value(&mut self, text: &mut Vec<u8>) {
        if !self.is_empty {
            text.push(b',');
        }
        if !self.is_named {
            let field = self.field.as_ref().expect("a value belongs to a field");
            let after = if field.is_list() { "\":[" } else { "\":" };
            text.extend(["\"", field.name(), after].into_iter().flat_map(str::bytes));
        }
        (self.is_named, self.is_empty) = (true, false);
    }

    fn end_field(&mut self, text: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_named) && self.is_at_list() {
            text.push(b']');
        }
    }

    fn close(mut self, text: &mut Vec<u8>) {
        self.end_field(text);
        text.push(b'}');
    }
}

/// A reply's bytes, wherever its pieces were cut.
struct Source {
    /// What is left of the piece in hand.
    piece: Bytes,
    later: Pieces,
    position: usize,
}

impl Source {
    fn new(reply: Reply) -> Self {
        let (piece, later) = match reply {
            Reply::Whole(bytes) => (bytes, stream::empty().boxed()),
            Reply::Pieces { pieces, .. } => (Bytes::new(), pieces),
        };
        Self { piece, later, position: 0 }
    }

    async fn has_more(&mut self) -> RpcResult<bool> {
        while self.piece.is_empty() {
            let Some(piece) = self.later.try_next().await? else { return Ok(false) };
            self.piece = piece;
        }
        Ok(true)
    }

    async fn read(&mut self, mut len: usize, mut take: impl FnMut(&[u8])) -> RpcResult<()> {
        while len > 0 {
            if !self.has_more().await? {
                return Err(internal("it ends too early"));
            }
            let part = len.min(self.piece.len());
            take(&self.piece[..part]);
            self.piece.advance(part);
            if self.piece.is_empty() {
                // Even an empty slice would keep its buffer.
                self.piece = Bytes::new();
            }
            self.position += part;
            len -= part;
        }
        Ok(())
    }

    /// Appends a varint's bytes to `out`, and returns them for the caller to check.
    async fn read_varint<'a>(&mut self, out: &'a mut Vec<u8>) -> RpcResult<&'a [u8]> {
        let start = out.len();
        for at in start..start + MAX_VARINT_BYTES {
            self.read(1, |byte| out.extend(byte)).await?;
            if out[at] < 0x80 {
                break;
            }
        }
        Ok(&out[start..])
    }
}
