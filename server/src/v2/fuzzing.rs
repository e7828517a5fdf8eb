//! The reader of a request to `/v2/keys`.

use http::Method;

use super::path::Path;
use super::request::KeyRequest;

/// The input is three lines: the path, the query and the form.
pub fn v2_request(input: &[u8]) {
    let mut lines = input.splitn(3, |&byte| byte == b'\n');
    let [path, query, form] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let [path, query] = [path, query].map(String::from_utf8_lossy);
    for method in [Method::GET, Method::PUT] {
        match KeyRequest::parse(method, &path, &query, form) {
            Ok(request) => {
                assert!(request.wait_index >= 0 && request.ttl.is_none_or(|ttl| ttl >= 0));
                let clean = request.path.as_bytes();
                let text = String::from_utf8_lossy(clean);
                assert!(text.starts_with('/') && text.ends_with('/'));
                assert!(["//", "/./", "/../"].iter().all(|odd| !text.contains(odd)), "{text}");
                assert_eq!(Path::clean(clean).as_ref(), Some(&request.path));
            }
            Err(refusal) => assert!(refusal.to_response().status().is_client_error()),
        }
    }
}
