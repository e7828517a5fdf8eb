//! Sockets, names and TLS: everything below HTTP for a listener, and the clients for calling out.

mod body;
mod bulk_reader;
mod channel;
mod dialer;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod grpc_client;
pub(crate) mod grpc_frame;
mod h2_pool;
mod http_client;
mod listener;
mod loops;
mod resolver;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod tls_probe;
mod url;
mod workers;

pub(crate) use body::{
    Body, BoxError, ReadBodyError, empty, from_stream, full, read_limited, read_request,
};
pub(crate) use channel::{Channel, reply, rpc_error};
pub(crate) use dialer::{Alpn, DialError, Dialer};
pub(crate) use grpc_client::{CallError, GrpcClient};
pub(crate) use http_client::{HttpClient, HttpError};
pub(crate) use listener::{
    ConnectionInfo, Listener, PEER_FLAG, distinct_sockets, most_client_connections,
};
pub(crate) use resolver::{ResolveError, Resolver};
pub(crate) use socket::{SocketOptions, descriptor_limit};
pub(crate) use stream::Stream;
pub(crate) use tls::{
    AutoTls, ClientCertificate, ClientTls, Finding, PeerHosts, ServerTls, TlsError, TlsSettings,
    TlsSide, TlsVersion,
};
pub(crate) use tls::{
    FileState as TlsFileState, file_states as tls_file_states, keep_watch as watch_tls_files,
};
pub(crate) use tls_probe::name_tls_port;
pub(crate) use url::Url;
pub(crate) use workers::Workers;
