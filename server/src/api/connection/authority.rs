//! Overwrites each `:authority` value on its way into h2.
//!
//! h2 resets any call whose authority is not a URL's, and real clients send such: a socket's path,
//! or `#initially=[host:2379]` from etcd's Go client 3.5.0. Nothing here needs the value.
//!
//! The bytes are replaced in place by a host name that decodes no longer than the original, unless
//! that is Huffman-coded at over 13 bits a letter, as no URL's is. The server's HPACK table
//! therefore evicts no earlier than the client's, and every index still holds.
//! Input that makes no sense passes unchanged, for h2 to refuse.

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const NAME: &[u8] = b":authority";
const NAME_INDEX: usize = 1;

pub(super) const FRAME_HEAD_BYTES: usize = 9;
pub(super) const HEADERS: u8 = 1;
pub(super) const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

/// In HPACK's Huffman code. No letter of a URL's authority has a longer code than `~`.
const TILDE: u128 = 0x1ffd;
const TILDE_BITS: usize = 13;
const X: u128 = 0xfc;

#[derive(Default)]
pub(super) struct AuthorityMask {
    frames: Frames,
    fields: Fields,
}

enum Frames {
    Preface {
        matched: usize,
    },
    Http1,
    Head {
        head: [u8; FRAME_HEAD_BYTES],
        filled: usize,
    },
    PadLength {
        skip: usize,
        rest: usize,
    },
    /// A payload is bytes to skip, a piece of a header block, and padding.
    Payload {
        skip: usize,
        block: usize,
        padding: usize,
    },
}

impl Default for Frames {
    fn default() -> Self {
        Self::Preface { matched: 0 }
    }
}

impl Frames {
    const NEXT: Self = Self::Head { head: [0; FRAME_HEAD_BYTES], filled: 0 };

    fn after([a, b, c, kind, flags, ..]: [u8; FRAME_HEAD_BYTES]) -> Self {
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        let skip = match kind {
            HEADERS if flags & PRIORITY != 0 => PRIORITY_BYTES.min(length),
            HEADERS | CONTINUATION => 0,
            _ => length,
        };
        if kind == HEADERS && flags & PADDED != 0 && length > skip {
            Self::PadLength { skip, rest: length - skip - 1 }
        } else {
            Self::Payload { skip, block: length - skip, padding: 0 }
        }
    }
}

impl AuthorityMask {
    pub(super) fn knows_protocol(&self) -> bool {
        !matches!(self.frames, Frames::Preface { .. })
    }

    pub(super) fn is_http1(&self) -> bool {
        matches!(self.frames, Frames::Http1)
    }

    /// Takes the connection's input in order, cut anywhere.
    pub(super) fn apply(&mut self, mut input: &mut [u8]) {
        while let Some(&byte) = input.first() {
            match &mut self.frames {
                Frames::Http1 => return,
                Frames::Preface { matched } => {
                    self.frames = match *matched + 1 {
                        _ if byte != PREFACE[*matched] => Frames::Http1,
                        matched if matched == PREFACE.len() => Frames::NEXT,
                        matched => Frames::Preface { matched },
                    };
                    take(&mut input, &mut 1);
                }
                Frames::Head { head, filled } => {
                    let part = take(&mut input, &mut (FRAME_HEAD_BYTES - *filled));
                    head[*filled..][..part.len()].copy_from_slice(part);
                    *filled += part.len();
                    if *filled == FRAME_HEAD_BYTES {
                        self.frames = Frames::after(*head);
                    }
                }
                &mut Frames::PadLength { skip, rest } => {
                    let padding = rest.min(byte.into());
                    self.frames = Frames::Payload { skip, block: rest - padding, padding };
                    take(&mut input, &mut 1);
                }
                Frames::Payload { skip, block, padding } => {
                    take(&mut input, skip);
                    self.fields.apply(take(&mut input, block));
                    take(&mut input, padding);
                    if !input.is_empty() {
                        self.frames = Frames::NEXT;
                    }
                }
            }
        }
    }
}

/// Splits off as much of `wanted` as `input` has.
fn take<'a>(input: &mut &'a mut [u8], wanted: &mut usize) -> &'a mut [u8] {
    let count = input.len().min(*wanted);
    *wanted -= count;
    let (taken, rest) = std::mem::take(input).split_at_mut(count);
    *input = rest;
    taken
}

/// Where the header block stands. RFC 7541, sections 5 and 6.
#[derive(Clone, Copy, Default)]
enum Fields {
    #[default]
    Start,
    /// In the continuation bytes of an integer.
    Integer {
        of: Number,
        value: usize,
        shift: u32,
    },
    Length(Text),
    Text {
        of: Text,
        huffman: bool,
        len: usize,
        seen: usize,
    },
}

#[derive(Clone, Copy)]
enum Number {
    /// An indexed field or a table size: nothing follows.
    Alone,
    NameIndex,
    Length {
        of: Text,
        huffman: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    /// A literal name that is `:authority` so far.
    AuthorityName,
    OtherName,
    Authority,
    OtherValue,
}

impl Fields {
    fn apply(&mut self, mut block: &mut [u8]) {
        while let Some(&byte) = block.first() {
            *self = match *self {
                Self::Text { of, huffman, len, seen } => {
                    *self = Self::text(of, huffman, len, seen, take(&mut block, &mut (len - seen)));
                    continue;
                }
                Self::Start => match byte {
                    0x80.. => Self::prefix(Number::Alone, byte, 0x7f),
                    0x40.. => Self::prefix(Number::NameIndex, byte, 0x3f),
                    0x20.. => Self::prefix(Number::Alone, byte, 0x1f),
                    _ => Self::prefix(Number::NameIndex, byte, 0x0f),
                },
                Self::Length(of) => {
                    Self::prefix(Number::Length { of, huffman: byte >= 0x80 }, byte, 0x7f)
                }
                Self::Integer { of, value, shift } => {
                    let value = value.saturating_add(usize::from(byte & 0x7f) << shift);
                    match byte {
                        0x80.. => Self::Integer { of, value, shift: (shift + 7).min(28) },
                        _ => Self::after(of, value),
                    }
                }
            };
            take(&mut block, &mut 1);
        }
    }

    fn prefix(of: Number, byte: u8, bits: u8) -> Self {
        let value = usize::from(byte & bits);
        if byte & bits == bits {
            Self::Integer { of, value, shift: 0 }
        } else {
            Self::after(of, value)
        }
    }

    fn after(number: Number, value: usize) -> Self {
        match (number, value) {
            (Number::Alone, _) => Self::Start,
            (Number::NameIndex, 0) => Self::Length(Text::AuthorityName),
            (Number::NameIndex, NAME_INDEX) => Self::Length(Text::Authority),
            (Number::NameIndex, _) => Self::Length(Text::OtherValue),
            (Number::Length { of, huffman }, len) => {
                let other = of == Text::AuthorityName && (huffman || len != NAME.len());
                Self::text(if other { Text::OtherName } else { of }, huffman, len, 0, &mut [])
            }
        }
    }

    /// Takes the next `part` of a text of `len` bytes, of which `seen` came before.
    fn text(mut of: Text, huffman: bool, len: usize, seen: usize, part: &mut [u8]) -> Self {
        match of {
            Text::AuthorityName if !NAME[seen..].starts_with(part) => of = Text::OtherName,
            Text::Authority if huffman => {
                for (byte, at) in part.iter_mut().zip(seen..) {
                    *byte = huffman_mask(len, at);
                }
            }
            Text::Authority => part.fill(b'x'),
            _ => {}
        }
        let seen = seen + part.len();
        match of {
            _ if seen < len => Self::Text { of, huffman, len, seen },
            Text::AuthorityName => Self::Length(Text::Authority),
            Text::OtherName => Self::Length(Text::OtherValue),
            Text::Authority | Text::OtherValue => Self::Start,
        }
    }
}

/// Byte `at` of the shortest host name whose Huffman code fills `len` bytes: tildes, then an `X` if
/// a byte is left, then ones for padding.
fn huffman_mask(len: usize, at: usize) -> u8 {
    // Eight tildes fill 13 bytes exactly, so each such run stands alone.
    let run_bits = 8 * TILDE_BITS.min(len - (at - at % TILDE_BITS));
    let tildes = (0..run_bits / TILDE_BITS).fold(0, |code, _| code << TILDE_BITS | TILDE);
    let (code, padding) = match run_bits % TILDE_BITS {
        left @ 8.. => (tildes << 8 | X, left - 8),
        left => (tildes, left),
    };
    let run = code << padding | ((1 << padding) - 1);
    (run >> (run_bits - 8 * (at % TILDE_BITS + 1))) as u8
}
