//! The parsers, without sockets.

use bytes::{BufMut, BytesMut};
use proptest::prelude::*;
use tokio::io::{AsyncWriteExt, duplex};

use super::*;
use crate::peer::frames::{self, BadMessage, Frames, MAX_MESSAGE_BYTES};
use crate::peer::response::ResponseReader;

const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// The messages in a response that arrives `read_len` bytes at a time, up to its first fault.
fn read_stream(wire: Vec<u8>, read_len: usize) -> Vec<Message> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let (mut near, far) = duplex(read_len);
        tokio::spawn(async move { near.write_all(&wire).await });
        let (mut response, mut frames) =
            (ResponseReader::new(far, TIMEOUT), Frames::new(MAX_MESSAGE_BYTES));
        let mut messages = Vec::new();
        let _: Result<(), Box<dyn std::error::Error>> = async {
            response.head().await?;
            loop {
                while let Some(piece) = response.piece()? {
                    frames.push(piece);
                    while let Some(message) = frames.next()? {
                        messages.push(message);
                    }
                }
                response.read().await?;
            }
        }
        .await;
        messages
    })
}

fn chunked(messages: &[Message], chunk_len: usize) -> Vec<u8> {
    let mut body = BytesMut::new();
    messages.iter().for_each(|message| frames::encode(message, &mut body));
    let chunk = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    [HEAD.to_vec()].into_iter().chain(body.chunks(chunk_len).map(chunk)).flatten().collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn messages_survive_any_cutting(
        sizes in prop::collection::vec(prop_oneof![8 => 0..200usize, 1 => 16_000..40_000usize], 0..6),
        chunk_len in prop_oneof![20..100usize, 100..100_000usize],
        read_len in prop_oneof![7..100usize, 100..100_000usize],
    ) {
        let messages: Vec<_> = (1..).zip(sizes).map(|(index, size)| append(index, size)).collect();
        prop_assert_eq!(read_stream(chunked(&messages, chunk_len), read_len), messages);
    }

    #[test]
    fn no_edit_of_a_stream_causes_a_panic(
        wire in crate::mutations::of(&[chunked(&[append(1, 3), append(2, 0)], 50)]),
        read_len in 1..200usize,
    ) {
        for mut message in read_stream(wire, read_len) {
            let _ = frames::admit(&mut message, 1, 2);
        }
    }

    #[test]
    fn damage_costs_nothing_before_it_and_never_panics(
        noise in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
    ) {
        let messages = [append(1, 10), append(2, 10), append(3, 10)];
        let (mut wire, intact) = (chunked(&messages, 1), chunked(&messages[..1], 1).len());
        let rest = &mut wire[intact..];
        noise.into_iter().for_each(|(at, byte)| rest[at.index(rest.len())] = byte);
        prop_assert_eq!(&read_stream(wire, 64)[0], &messages[0]);
    }
}

#[test]
fn a_large_entry_is_a_slice_of_the_read_buffer() {
    let mut buffer = BytesMut::new();
    frames::encode(&append(1, 10), &mut buffer);
    frames::encode(&append(2, 64 << 10), &mut buffer);
    let (memory, mut frames) = (buffer.as_ptr_range(), Frames::new(MAX_MESSAGE_BYTES));
    frames.push(buffer);
    let is_shared = [(); 2].map(|()| {
        let message = frames.next().unwrap().unwrap();
        memory.contains(&message.entries[0].data.as_ref().unwrap().as_ptr())
    });
    assert_eq!(is_shared, [false, true]);
}

#[test]
fn a_claimed_length_is_checked_and_not_allocated() {
    let after = |claimed: u64| {
        let (mut frames, mut piece) = (Frames::new(MAX_MESSAGE_BYTES), BytesMut::with_capacity(8));
        piece.put_u64(claimed);
        frames.push(piece);
        (frames.next(), BytesMut::from(frames.into_rest()).capacity())
    };
    assert!(matches!(after(MAX_MESSAGE_BYTES as u64), (Ok(None), 8)));
    assert!(matches!(after(MAX_MESSAGE_BYTES as u64 + 1).0, Err(BadMessage::TooLong { .. })));
    assert!(matches!(after(u64::MAX).0, Err(BadMessage::TooLong { .. })));
}

#[test]
fn millions_of_empty_entries_are_refused_undecoded() {
    let frame = [7 << 3 | 2, 0].repeat(1 << 21);
    assert!(matches!(frames::decode(frame.into()), Err(BadMessage::TooManyEntries)));
}

#[test]
fn only_what_raft_forwards_may_name_another_sender() {
    use MessageType::*;
    let admits = |kind, from, to| frames::admit(&mut message(kind, from, to), 1, 2).is_ok();
    assert!(admits(MsgApp, 1, 2) && !admits(MsgApp, 3, 2) && !admits(MsgApp, 1, 3));
    assert!([MsgProp, MsgReadIndex, MsgTransferLeader].into_iter().all(|it| admits(it, 3, 2)));
    assert!(![MsgHup, MsgSnap, MsgUnreachable].into_iter().any(|it| admits(it, 1, 2)));
    assert!(frames::admit(&mut Message { r#type: 19, ..append(1, 0) }, 1, 2).is_err());
}
