//! Who is calling, from the headers and the connection.

use http::HeaderMap;

use crate::net::ConnectionInfo;
use crate::service::Caller;

/// With this header, a request does not act as the user that the connection's certificate names.
/// A proxy adds it, so that its clients do not gain the proxy's identity.
pub(crate) const SKIP_COMMON_NAME: &str = "grpcgateway-accept";

/// `(anonymous)` with no password, which counts as no credentials. A proxy sends it with `/v2`
/// requests: etcd's v2 takes the certificate's user without a login, and panics on an empty name.
pub(crate) const NO_LOGIN: &str = "Basic KGFub255bW91cyk6";

/// gRPC metadata, or HTTP headers, where the gateway's `Grpc-Metadata-` prefix is optional.
pub(crate) fn identify(headers: &HeaderMap, connection: &ConnectionInfo) -> Caller {
    let (mut token, mut authorization) = (None, None);
    let (mut require_leader, mut skip_common_name) = (false, false);
    // One pass over a handful of names costs less than hashing each name that is wanted.
    for (name, value) in headers {
        let name = name.as_str();
        match name.strip_prefix("grpc-metadata-").unwrap_or(name) {
            "token" => token = token.or(Some(value)),
            "authorization" if value != NO_LOGIN => authorization = authorization.or(Some(value)),
            "hasleader" => require_leader |= value == "true",
            SKIP_COMMON_NAME => skip_common_name = true,
            _ => {}
        }
    }
    let token = token.or(authorization).map(|value| {
        let value = String::from_utf8_lossy(value.as_bytes());
        value.strip_prefix("Bearer ").unwrap_or(&value).into()
    });
    let common_name = connection.common_name.as_ref().filter(|_| !skip_common_name).cloned();
    Caller { token, common_name, require_leader, remote: connection.remote }
}
