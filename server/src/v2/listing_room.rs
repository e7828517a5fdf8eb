//! The memory of one listing, which is a tree and so has to be held whole.

use http::{Response, StatusCode};

use super::event::Event;
use crate::api::respond;
use crate::net::Body;
use crate::service::shares::CALL_BYTES;
use crate::service::{Budget, Party, Reply, Room, RpcResult, Work};

/// For each byte that is read: the tree, and then its JSON.
const GROWTH: usize = 6;
/// Up to this much, a listing counts as a page, and is written on the spot.
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct ListingRoom {
    party: Party,
    needed: usize,
    room: Option<(Budget, Room)>,
}

impl ListingRoom {
    pub(super) fn of(party: &Party) -> Self {
        Self { party: party.clone(), needed: 0, room: None }
    }

    /// False if there is no room for that many more bytes of keys.
    pub(super) fn add(&mut self, bytes: usize) -> bool {
        self.needed += GROWTH * bytes;
        let wanted = budget_for(self.needed);
        match &mut self.room {
            _ if self.needed <= CALL_BYTES => true,
            Some((budget, room)) if *budget == wanted || wanted == Budget::Pages => {
                room.grow_to(self.needed)
            }
            room => {
                *room = self.party.try_reserve(wanted, self.needed).map(|room| (wanted, room));
                room.is_some()
            }
        }
    }

    /// The listing starts over, since two that waited with half of theirs could block each other.
    pub(super) async fn wait_and_start_over(&mut self) {
        let (bytes, budget) = (2 * self.needed, budget_for(2 * self.needed));
        self.room = None;
        self.room = Some((budget, self.party.reserve(budget, bytes).await));
        self.start_over();
    }

    pub(super) fn start_over(&mut self) {
        self.needed = 0;
    }

    pub(super) async fn respond(
        self,
        status: StatusCode,
        event: Event,
    ) -> RpcResult<Response<Body>> {
        let json = match self.needed {
            ..=PAGE_BYTES => respond::to_json_line(&event),
            _ => self.party.run(Work::Lists, move |_| respond::to_json_line(&event)).await?,
        };
        let mut room = self.room.map(|(_, room)| room);
        room.iter_mut().for_each(|room| room.shrink_to(json.len()));
        Ok(respond::json(status, Reply::Whole(json).holding(room).into_bytes().await?))
    }
}

fn budget_for(bytes: usize) -> Budget {
    if bytes <= PAGE_BYTES { Budget::Pages } else { Budget::WholeReplies }
}
