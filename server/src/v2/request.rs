//! A request to `/v2/keys`, parsed and checked.

use bytes::Bytes;
use http::Method;
use percent_encoding::percent_decode;

use super::error::{self, Fault, KeyResult};
use super::path::{MAX_DEPTH, Path};

#[derive(Debug)]
pub(super) struct KeyRequest {
    pub method: Method,
    pub path: Path,
    pub value: Bytes,
    pub ttl: Option<i64>,
    pub prev_exist: Option<bool>,
    /// Empty if not given.
    pub prev_value: Bytes,
    /// Zero if not given.
    pub prev_index: u64,
    pub wait_index: i64,
    pub dir: bool,
    pub recursive: bool,
    pub quorum: bool,
    pub wait: bool,
    pub stream: bool,
    pub refresh: bool,
    pub no_value_on_success: bool,
}

impl KeyRequest {
    /// All three texts are as they came, still escaped. A field in the body beats one in the query.
    pub(super) fn parse(method: Method, path: &str, query: &str, body: &[u8]) -> KeyResult<Self> {
        let path = Path::clean(&unescape(path.as_bytes())?).ok_or_else(|| {
            error::BAD_FIELD.because(format!("the key is more than {MAX_DEPTH} levels deep"))
        })?;
        let form = Form([body, query.as_bytes()]);
        form.0.into_iter().try_for_each(check_escapes)?;
        let flag = |name| Ok::<_, error::KeyError>(form.flag(name)?.unwrap_or(false));
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);

        // With several faults, the first in this order is reported, as in etcd.
        let prev_index = form.number("prevIndex", error::BAD_INDEX)?.unwrap_or(0);
        let wait_index = form.number("waitIndex", error::BAD_INDEX)?.map_or(0, signed);
        // Listings are always sorted.
        let (recursive, _, wait) = (flag("recursive")?, flag("sorted")?, flag("wait")?);
        let (dir, quorum, stream) = (flag("dir")?, flag("quorum")?, flag("stream")?);
        if wait && method != Method::GET {
            return Err(error::BAD_FIELD.because(r#""wait" can only be used with GET requests"#));
        }
        let prev_value = form.get("prevValue");
        if prev_value.as_ref().is_some_and(Bytes::is_empty) {
            return Err(error::PREV_VALUE_REQUIRED.because(r#""prevValue" cannot be empty"#));
        }
        let request = Self {
            no_value_on_success: flag("noValueOnSuccess")?,
            ttl: match form.get("ttl") {
                Some(ttl) if !ttl.is_empty() => form.number("ttl", error::BAD_TTL)?.map(signed),
                _ => None,
            },
            prev_exist: form.flag("prevExist")?,
            refresh: flag("refresh")?,
            value: form.get("value").unwrap_or_default(),
            prev_value: prev_value.unwrap_or_default(),
            method,
            path,
            prev_index,
            wait_index,
            dir,
            recursive,
            quorum,
            wait,
            stream,
        };
        if request.refresh && !request.value.is_empty() {
            return Err(error::VALUE_ON_REFRESH.because("A value was provided on a refresh"));
        }
        if request.refresh && request.ttl.is_none() {
            return Err(error::REFRESH_WITHOUT_TTL.because("No TTL value set"));
        }
        Ok(request)
    }

    pub(super) fn compares(&self) -> bool {
        self.prev_index != 0 || !self.prev_value.is_empty()
    }
}

/// Fields stay bytes: `form_urlencoded` would replace whatever is not UTF-8.
struct Form<'a>([&'a [u8]; 2]);

impl Form<'_> {
    fn get(&self, wanted: &str) -> Option<Bytes> {
        let mut fields = self.0.iter().flat_map(|text| text.split(|&byte| byte == b'&'));
        fields.find_map(|field| {
            let mut halves = field.splitn(2, |&byte| byte == b'=');
            percent_decode(halves.next()?).eq(wanted.bytes()).then(|| {
                let plus_as_space = |&byte: &u8| if byte == b'+' { b' ' } else { byte };
                let value =
                    Vec::from_iter(halves.next().unwrap_or_default().iter().map(plus_as_space));
                percent_decode(&value).collect()
            })
        })
    }

    fn flag(&self, name: &str) -> KeyResult<Option<bool>> {
        match self.get(name).as_deref() {
            None => Ok(None),
            Some(b"1" | b"t" | b"T" | b"true" | b"True" | b"TRUE") => Ok(Some(true)),
            Some(b"0" | b"f" | b"F" | b"false" | b"False" | b"FALSE") => Ok(Some(false)),
            Some(_) if matches!(name, "prevExist" | "refresh") => {
                Err(error::BAD_FIELD.because(format!("invalid value for {name}")))
            }
            Some(_) => Err(error::BAD_FIELD.because(format!("invalid value for {name:?}"))),
        }
    }

    fn number(&self, name: &str, fault: Fault) -> KeyResult<Option<u64>> {
        let parse = |text: Bytes| {
            let digits = str::from_utf8(&text).ok().filter(|text| !text.starts_with('+'));
            let number = digits.and_then(|digits| digits.parse().ok());
            number.ok_or_else(|| fault.because(format!("invalid value for {name:?}")))
        };
        self.get(name).map(parse).transpose()
    }
}

fn unescape(text: &[u8]) -> KeyResult<Vec<u8>> {
    check_escapes(text)?;
    Ok(percent_decode(text).collect())
}

fn check_escapes(text: &[u8]) -> KeyResult<()> {
    for escaped in text.split(|&byte| byte == b'%').skip(1) {
        let digits = &escaped[..escaped.len().min(2)];
        if digits.len() < 2 || !digits.iter().all(u8::is_ascii_hexdigit) {
            let cause = format!("invalid URL escape \"%{}\"", digits.escape_ascii());
            return Err(error::BAD_FORM.because(cause));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mutations;

    proptest! {
        #[test]
        fn any_bytes_survive_as_a_value(value: Vec<u8>) {
            let body = format!("ttl=&value={}", form_urlencoded::byte_serialize(&value).collect::<String>());
            let request = KeyRequest::parse(Method::PUT, "/a", "value=no", body.as_bytes()).unwrap();
            prop_assert_eq!(request.value, value);
        }

        #[test]
        fn no_form_causes_a_panic(
            path in mutations::of_text(&["/a/b%2Fc/../_d/", "/%C3%A9/./x"]),
            query in mutations::of_text(&["wait=true&waitIndex=9223372036854775807&recursive=1"]),
            body in mutations::of(&["value=a+b%00&ttl=5&prevIndex=7", "refresh=t&prevExist=F&ttl="]),
        ) {
            for (method, query) in [(Method::GET, &query[..]), (Method::PUT, "")] {
                if let Ok(request) = KeyRequest::parse(method, &path, query, &body) {
                    prop_assert!(request.wait_index >= 0 && request.ttl.is_none_or(|ttl| ttl >= 0));
                }
            }
        }

        #[test]
        fn a_path_never_leaves_the_tree(path in "(/|\\.|%2e|%2F|%|a|_|é){0,12}", query in "(ttl|dir|=|&|%|\\+|1){0,8}") {
            if let Ok(request) = KeyRequest::parse(Method::GET, &path, &query, b"") {
                let text = String::from_utf8_lossy(request.path.as_bytes());
                prop_assert!(text.starts_with('/') && text.ends_with('/'));
                prop_assert!(["//", "/./", "/../"].iter().all(|odd| !text.contains(odd)), "{text}");
            }
        }
    }
}
