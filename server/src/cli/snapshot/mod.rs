//! `quorate snapshot save|status|restore`, with the flags of etcdctl and etcdutl.

pub(super) mod output;
pub(super) mod restore;
pub(super) mod save;
mod source;
pub(super) mod status;
