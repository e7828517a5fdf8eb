//! What a partly received request holds. It cannot wait for room, since its unread frames would
//! fill the connection's window and stop the other calls.

use super::{Budget, Party, Room};
use crate::service::RpcResult;

/// A request is never refused for this much, so that small calls go on.
const EXEMPT_BYTES: usize = 16 << 10;

pub(crate) struct Unfinished {
    party: Party,
    room: Option<Room>,
}

impl Unfinished {
    pub(crate) fn of(party: &Party) -> Self {
        Self { party: party.clone(), room: None }
    }

    /// Of the same party.
    pub(crate) fn another(&self) -> Self {
        Self::of(&self.party)
    }

    pub(crate) fn grow_to(&mut self, buffered: usize) -> RpcResult<()> {
        let counted = buffered.saturating_sub(EXEMPT_BYTES);
        match &mut self.room {
            _ if counted == 0 => {}
            None => self.room = Some(self.party.take(Budget::Receiving, counted)?),
            Some(room) => {
                if !room.grow_to(counted) {
                    return Err(self.party.refuse(Budget::Receiving));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn clear(&mut self) {
        self.room = None;
    }
}
