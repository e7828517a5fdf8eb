//! Gives a reply's pieces in order. While they need the disk, the next few are read meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::Values;
use crate::metrics;
use crate::service::{Party, RpcResult, Work};
use crate::state::{Draft, Piece, Unreadable};

const PIECES_AHEAD: usize = 4;
pub(super) const BYTES_AHEAD: usize = 256 << 10;

type Filled = Result<Bytes, (Draft, Unreadable)>;

enum Begun {
    Ready(Bytes),
    Reading(BoxFuture<'static, RpcResult<Filled>>),
}

pub(super) struct ReadAhead {
    values: Arc<Values>,
    party: Party,
    pieces: Box<dyn Iterator<Item = Piece> + Send>,
    /// With their lengths.
    begun: VecDeque<(Begun, usize)>,
    is_scan: bool,
}

impl ReadAhead {
    pub(super) fn new(
        values: Arc<Values>,
        party: Party,
        pieces: Box<dyn Iterator<Item = Piece> + Send>,
        is_scan: bool,
    ) -> Self {
        Self { values, party, pieces, begun: VecDeque::new(), is_scan }
    }

    /// Two, since the first may be no more than a header.
    pub(super) async fn first_ones(&mut self) -> RpcResult<Vec<Bytes>> {
        let first = [self.next().await.transpose()?, self.next().await.transpose()?];
        Ok(first.into_iter().flatten().collect())
    }

    pub(super) async fn next(&mut self) -> Option<RpcResult<Bytes>> {
        while self.wants_another()
            && let Some(piece) = self.pieces.next()
        {
            let begun = match piece {
                Piece::Ready(bytes) => (bytes.len(), Begun::Ready(bytes)),
                Piece::Draft(draft) => (draft.bytes.len(), Begun::Reading(self.fill(draft))),
            };
            self.begun.push_back((begun.1, begun.0));
        }
        Some(match self.begun.pop_front()?.0 {
            Begun::Ready(bytes) => Ok(bytes),
            Begun::Reading(filling) => self.finish(filling).await,
        })
    }

    fn wants_another(&self) -> bool {
        let is_reading = self.begun.iter().any(|(it, _)| matches!(it, Begun::Reading(_)));
        let bytes: usize = self.begun.iter().map(|(_, len)| len).sum();
        self.begun.is_empty()
            || is_reading && self.begun.len() < PIECES_AHEAD && bytes < BYTES_AHEAD
    }

    fn fill(&self, draft: Draft) -> BoxFuture<'static, RpcResult<Filled>> {
        let (dir, is_scan) = (self.values.dir.clone(), self.is_scan);
        let fill = move |_: &dyn Fn() -> bool| {
            draft.fill(|record, bytes| {
                metrics::VALUES_READ.inc();
                dir.cache.offer(record, bytes, is_scan);
            })
        };
        self.party.run(if is_scan { Work::ManyValues } else { Work::FewValues }, fill).boxed()
    }

    async fn finish(&mut self, filling: BoxFuture<'static, RpcResult<Filled>>) -> RpcResult<Bytes> {
        let draft = match filling.await? {
            Ok(bytes) => return Ok(bytes),
            Err((draft, _)) => draft,
        };
        self.values.mender.mend_for_reader(draft.missing().cloned().collect()).boxed().await?;
        self.fill(draft).await?.map_err(|(_, unreadable)| unreadable.into())
    }
}
