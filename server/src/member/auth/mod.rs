//! Who a caller is, and the Auth service. What they may do is decided in `state::auth`.

mod admission;
mod authenticator;
mod jwt;
mod options;
mod passwords;
mod rpc;
mod simple_tokens;

pub(crate) use admission::deny;
pub(crate) use authenticator::Authenticator;
pub(crate) use rpc::call;
