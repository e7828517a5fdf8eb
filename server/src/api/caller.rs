//! Who is calling, from the headers and the connection.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};

use super::{ON_BEHALF_OF, ORIGIN};
use crate::net::ConnectionInfo;
use crate::service::{Caller, Party, Relayed, TraceHeaders};

/// With this header, a request does not act as the user that the connection's certificate names.
/// A proxy adds it, so that its clients do not gain the proxy's identity.
pub(crate) const SKIP_COMMON_NAME: &str = "grpcgateway-accept";

/// `(anonymous)` with no password, which counts as no credentials. A proxy sends it with `/v2`
/// requests: etcd's v2 takes the certificate's user without a login, and panics on an empty name.
pub(crate) const NO_LOGIN: &str = "Basic KGFub255bW91cyk6";

/// gRPC metadata, or HTTP headers, where the gateway's `Grpc-Metadata-` prefix is optional.
/// `party_of` is given the token, and whom a proxy says that it speaks for. It also gives
/// whether a user was found for the token.
pub(super) fn identify(
    headers: &HeaderMap,
    connection: &ConnectionInfo,
    is_trusted_proxy: bool,
    party_of: impl FnOnce(Option<&str>, Option<&HeaderValue>) -> (Party, bool),
) -> Caller {
    let (mut token, mut authorization, mut behalf, mut origin) = (None, None, None, None);
    let (mut require_leader, mut skip_common_name) = (false, false);
    let (mut trace_parent, mut trace_state) = (None, None);
    // One pass over a handful of names costs less than hashing each name that is wanted.
    for (name, value) in headers {
        let name = name.as_str();
        match name.strip_prefix("grpc-metadata-").unwrap_or(name) {
            "token" => token = token.or(Some(value)),
            "authorization" if value != NO_LOGIN => authorization = authorization.or(Some(value)),
            "hasleader" => require_leader |= value == "true",
            "traceparent" => trace_parent = trace_parent.or(Some(value)),
            "tracestate" => trace_state = trace_state.or(Some(value)),
            SKIP_COMMON_NAME => skip_common_name = true,
            _ if name == ON_BEHALF_OF.as_str() => behalf = Some(value),
            _ if name == ORIGIN.as_str() => origin = value.to_str().ok(),
            _ => {}
        }
    }
    let token: Option<Arc<str>> = token.or(authorization).map(|value| {
        let value = String::from_utf8_lossy(value.as_bytes());
        value.strip_prefix("Bearer ").unwrap_or(&value).into()
    });
    let common_name = connection.common_name.as_ref().filter(|_| !skip_common_name).cloned();
    let certificate = connection.certificate.as_ref().and_then(|it| it.name.clone());
    let (party, has_user) = party_of(token.as_deref(), behalf.filter(|_| is_trusted_proxy));
    let relayed = origin.filter(|text| text.len() <= Relayed::MAX_BYTES).map(|text| Relayed {
        text: text.into(),
        is_trusted: is_trusted_proxy,
        counts_as_proxy: !is_trusted_proxy && !has_user,
    });
    let trace = trace_parent.and_then(|it| TraceHeaders::new(it, trace_state)).map(Arc::new);
    let remote = connection.remote;
    Caller { party, token, common_name, certificate, require_leader, remote, relayed, trace }
}
