use crate::service::{Caller, Replies, Requests};
pub(super) fn open(_: std::sync::Arc<super::Member>, _: Caller, _: Requests) -> Replies {
    todo!()
}
