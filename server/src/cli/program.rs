//! Tells quorate from etcd by a member's answer to `GET /version`.

use bytes::Bytes;
use http::Response;

/// How the refusals begin that earlier releases sent without a `Server` header.
const QUORATE_REFUSALS: [&str; 2] = ["this port serves only gRPC: ", "the Host header \""];
const ETCD_HOST_REFUSAL: &str = "etcd received your request";
/// What Go's gRPC server says on a port that serves nothing else.
const ETCD_GRPC_REFUSAL: &[u8] = b"invalid gRPC request content-type";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    Quorate,
    Etcd,
    Unknown,
}

impl Program {
    pub(super) fn that_sent(page: &Response<Bytes>) -> Self {
        let header = |name| page.headers().get(name).map(http::HeaderValue::as_bytes);
        let (server, body) = (header("server"), String::from_utf8_lossy(page.body()));
        if server.is_some_and(|server| server.starts_with(b"quorate/"))
            || QUORATE_REFUSALS.iter().any(|refusal| body.starts_with(refusal))
        {
            return Self::Quorate;
        }
        // etcd sends no `Server`. A proxy that does may have replaced quorate's.
        let is_etcd = (server.is_none() && body.starts_with(r#"{"etcdserver":"#))
            || body.contains(ETCD_HOST_REFUSAL)
            || header("grpc-message").is_some_and(|it| it.starts_with(ETCD_GRPC_REFUSAL));
        if is_etcd { Self::Etcd } else { Self::Unknown }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_etcd_says_is_taken_for_etcd() {
        let versions = r#"{"etcdserver":"3.7.1","etcdcluster":"3.7.0"}"#;
        let grpc_only = "this port serves only gRPC: send HTTP to --listen-client-http-urls\n";
        for (server, body, program) in [
            (Some("quorate/0.1.0"), versions, Program::Quorate),
            (None, grpc_only, Program::Quorate),
            (None, r#"the Host header "m1" is not allowed"#, Program::Quorate),
            (None, versions, Program::Etcd),
            (Some("nginx"), versions, Program::Unknown),
            (None, "404 page not found", Program::Unknown),
        ] {
            let mut page = Response::new(Bytes::from(body));
            page.headers_mut().extend(server.map(|it| (http::header::SERVER, it.parse().unwrap())));
            assert_eq!(Program::that_sent(&page), program, "{server:?} {body}");
        }
    }
}
