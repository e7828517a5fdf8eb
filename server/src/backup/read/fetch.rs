//! Downloads and unseals objects, ahead of whoever works on them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::oneshot;

use crate::backup::archive::Object;
use crate::backup::bodies::Chunk;
use crate::backup::name::{Kind, Name};
use crate::backup::{Archive, ArchiveError, Identities};
use crate::runtime::Runtime;

/// Small objects are fetched many at a time, since each takes a round trip.
const MOST_AHEAD: u64 = 32;
const BYTES_AHEAD: u64 = 48 << 20;

/// Hears of the stored bytes that are to be read, and of those that have been.
pub(crate) trait Progress: Send + Sync {
    fn expect(&self, bytes: u64);
    fn advance(&self, bytes: u64);
}

impl Progress for () {
    fn expect(&self, _: u64) {}
    fn advance(&self, _: u64) {}
}

#[derive(Clone)]
pub(crate) struct Reader {
    /// Downloads run at its home, which should not be the thread that replays.
    pub runtime: Runtime,
    pub archive: Archive,
    pub identities: Arc<Identities>,
    pub progress: Arc<dyn Progress>,
}

impl Reader {
    pub(super) fn body(
        &self,
        object: Object,
    ) -> impl Future<Output = Result<Bytes, ArchiveError>> + use<> {
        self.fetch(object, |_, body| Ok(body))
    }

    pub(super) fn chunk(
        &self,
        object: Object,
    ) -> impl Future<Output = Result<Chunk, ArchiveError>> + use<> {
        self.fetch(object, parse_chunk)
    }

    /// It begins at once, and ends if the result is dropped.
    fn fetch<T: Send + 'static>(
        &self,
        Object { name, size }: Object,
        parse: fn(&Name, Bytes) -> Result<T, ArchiveError>,
    ) -> impl Future<Output = Result<T, ArchiveError>> + use<T> {
        let (Self { runtime, archive, identities, progress }, (mut done, result)) =
            (self.clone(), oneshot::channel());
        let work = async move {
            let sealed = archive.0.get(&name.to_string()).await?;
            let sealed = sealed.ok_or_else(|| ArchiveError::damaged(&name, "is missing"))?;
            let open = move || parse(&name, identities.unseal(&name, &sealed)?);
            runtime.off_thread(open).await.map_err(ArchiveError::other)?
        };
        let task = async move {
            tokio::select! {
                biased;
                () = done.closed() => {}
                outcome = work => drop(done.send(outcome)),
            }
        };
        self.runtime.spawn_at_home(task.boxed());
        result.map(move |outcome| {
            progress.advance(size);
            outcome.map_err(ArchiveError::other)?
        })
    }
}

/// The results of `fetch`, in order.
pub(super) fn ahead<'a, F: Future + 'a>(
    objects: &'a [Object],
    fetch: impl Fn(Object) -> F + 'a,
) -> impl Stream<Item = (&'a Object, F::Output)> + 'a {
    let unpacked = |object: &Object| match object.name.kind {
        Kind::Chunk { bytes, .. } => bytes.max(object.size),
        _ => object.size.saturating_mul(2),
    };
    let largest = objects.iter().map(unpacked).max().unwrap_or(0).max(1);
    let fetches = objects.iter().map(move |object| fetch(*object).map(move |it| (object, it)));
    stream::iter(fetches).buffered((BYTES_AHEAD / largest).clamp(2, MOST_AHEAD) as usize)
}

fn parse_chunk(name: &Name, body: Bytes) -> Result<Chunk, ArchiveError> {
    let chunk = Chunk::decode(body).ok().filter(|chunk| {
        let indexes = chunk.entries.iter().map(|entry| entry.index);
        indexes.eq(name.first()..=name.place.index)
    });
    chunk
        .ok_or_else(|| ArchiveError::damaged(name, "does not hold the entries that its name gives"))
}
