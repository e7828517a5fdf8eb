//! What a web page may do: `--host-whitelist` and `--cors`.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, HOST,
    ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use tracing::warn;

use super::{ApiSettings, SKIP_COMMON_NAME, respond};
use crate::net::{Body, ConnectionInfo};

/// Guards against DNS rebinding. That needs a browser without TLS, which speaks only HTTP/1.
pub(super) fn refuse_unlisted_host<B>(
    settings: &ApiSettings,
    connection: &ConnectionInfo,
    request: &Request<B>,
) -> Option<Response<Body>> {
    let list = &settings.host_whitelist;
    if connection.is_tls || request.version() == Version::HTTP_2 || allows_all(list) {
        return None;
    }
    let host = request.headers().get(HOST).map_or(&[][..], HeaderValue::as_bytes);
    let host = String::from_utf8_lossy(host);
    let host = without_port(&host);
    if list.iter().any(|listed| listed.trim_matches(['[', ']']).eq_ignore_ascii_case(host)) {
        return None;
    }
    warn!(host, "refused a request for a host that is not in --host-whitelist");
    let advice = format!(
        "the Host header {host:?} is not allowed, as a guard against DNS rebinding: \
         add it to --host-whitelist, or use TLS"
    );
    Some(respond::line(StatusCode::MISDIRECTED_REQUEST, advice))
}

fn without_port(host: &str) -> &str {
    match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').map_or(host, |(address, _)| address),
        None => host.split_once(':').map_or(host, |(name, _)| name),
    }
}

/// A browser presents its certificate for any page, so only a page whose origin is listed by name
/// acts as that certificate's user.
pub(super) fn disown_unlisted_origin(settings: &ApiSettings, headers: &mut HeaderMap) {
    if headers.get(ORIGIN).is_some_and(|origin| !is_listed(settings, origin)) {
        headers.insert(SKIP_COMMON_NAME, HeaderValue::from_static("*/*"));
    }
}

pub(super) fn allowed_origin(settings: &ApiSettings, headers: &HeaderMap) -> Option<HeaderValue> {
    if allows_all(&settings.cors) {
        return Some(HeaderValue::from_static("*"));
    }
    headers.get(ORIGIN).filter(|origin| is_listed(settings, origin)).cloned()
}

/// A browser applies no CORS to a WebSocket, so the server has to. A page may always reach the host
/// that it came from, and some clients that are no browsers claim that origin.
pub(super) fn may_open_websocket(settings: &ApiSettings, headers: &HeaderMap) -> bool {
    let Some(origin) = headers.get(ORIGIN) else { return true };
    let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|it| it.1);
    let is_own = host.zip(headers.get(HOST)).is_some_and(|(origin, host)| host == origin);
    is_own || allowed_origin(settings, headers).is_some()
}

fn is_listed(settings: &ApiSettings, origin: &HeaderValue) -> bool {
    origin != "*" && settings.cors.iter().any(|listed| origin == listed)
}

pub(super) fn add_cors_headers(headers: &mut HeaderMap, allowed_origin: Option<HeaderValue>) {
    // A proxy's own flag decides, not the member's that it forwarded to.
    let Some(origin) = allowed_origin else {
        headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        return;
    };
    if origin != "*" {
        headers.insert(VARY, ORIGIN.into());
    }
    let methods = HeaderValue::from_static("POST, GET, OPTIONS, PUT, DELETE");
    let request_headers = HeaderValue::from_static("accept, content-type, authorization");
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, methods);
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, request_headers);
}

fn allows_all(list: &[String]) -> bool {
    list.is_empty() || list.iter().any(|entry| entry == "*")
}
