//! The messages that wait to be posted to a peer that has no stream open.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;
use quorate_proto::raftpb::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const QUEUED_POSTS: usize = 64;
const QUEUED_POST_BYTES: usize = 16 << 20;

/// An encoded message, and its share of `QUEUED_POST_BYTES`.
pub(super) struct Post(pub Bytes, pub OwnedSemaphorePermit);

pub(super) struct PostQueue {
    posts: mpsc::Sender<Post>,
    room: Arc<Semaphore>,
}

impl PostQueue {
    pub(super) fn new() -> (Self, mpsc::Receiver<Post>) {
        let (posts, queued) = mpsc::channel(QUEUED_POSTS);
        (Self { posts, room: Arc::new(Semaphore::new(QUEUED_POST_BYTES)) }, queued)
    }

    /// False if the queue is full.
    pub(super) fn push(&self, message: &Message) -> bool {
        let bytes = message.encoded_len().min(QUEUED_POST_BYTES) as u32;
        let room = self.room.clone().try_acquire_many_owned(bytes);
        let (Ok(room), Ok(slot)) = (room, self.posts.try_reserve()) else { return false };
        slot.send(Post(message.encode_to_vec().into(), room));
        true
    }
}
