//! Who a caller is, and the Auth service. What they may do is decided in `state::auth`.

mod access;
mod authenticator;
mod jwt;
mod options;
mod passwords;
mod rpc;
mod simple_tokens;

pub(super) use access::{Access, deny};
pub(super) use authenticator::Authenticator;
pub(crate) use authenticator::check_token_options;
pub(super) use rpc::Accounts;
