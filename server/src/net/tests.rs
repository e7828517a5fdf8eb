use std::net::IpAddr;

use bytes::Bytes;
use http::HeaderMap;
use proptest::prelude::*;
use quorate_proto::{Code, RpcError};

use super::Url;
use super::grpc_frame::{Decoder, framed, read_status, write_status};

fn url(text: &str) -> Url {
    text.parse().unwrap()
}

#[test]
fn a_bad_url_is_quoted_with_its_fault() {
    for (text, fault) in [
        ("http://::1:2379", "in brackets"),
        ("http://127.0.0.1:2379/x", "path"),
        ("http://127.0.0.1:2379/", "path"),
        ("http://127.0.0.1", "no port"),
        ("http://[::1]", "no port"),
        ("http://[::1:2379", "closing"),
        ("http://[a.test]:2379", "IPv6"),
        ("http://a.test:", "port number"),
        ("http://a.test:65536", "port number"),
        ("http://a.test:+1", "port number"),
        ("http://a b:1", "characters"),
        ("http://***@a.test:1", "user name"),
        ("http://a.test:1?x", "query"),
        ("127.0.0.1:2379", "must start with"),
        ("http:a.test:1", "must start with"),
        ("ftp://a.test:1", "must start with"),
        ("", "must start with"),
        ("unix://", "socket file"),
        ("unix:///run/a\nb", "control"),
    ] {
        let error = text.parse::<Url>().unwrap_err().to_string();
        assert!(error.contains(&format!("{text:?}")) && error.contains(fault), "{error}");
    }
}

#[test]
fn spellings_of_one_place_are_equal_but_keep_their_text() {
    for (written, same) in [
        ("http://[::0:0]:1", "http://[::]:1"),
        ("https://[2001:DB8:0:0:0:0:0:1]:1", "https://[2001:db8::1]:1"),
        ("http://[::ffff:127.0.0.1]:1", "http://127.0.0.1:1"),
        ("http://[127.0.0.1]:1", "http://127.0.0.1:1"),
        ("http://A.test:01", "http://a.test:1"),
        ("unix:/run/a.sock", "unix:///run/a.sock"),
        ("unix:a.sock", "unix://a.sock"),
    ] {
        assert_eq!((url(written), url(written).as_str()), (url(same), written));
    }
    assert_eq!(url(" HTTP://A.test:1 ").to_string(), "http://A.test:1");
    assert_ne!(url("http://a.test:1"), url("https://a.test:1"));
    assert_ne!(url("unix://a:1"), url("unix://a:2"));
}

#[test]
fn a_url_tells_where_to_connect() {
    let scoped = url("http://[fe80::1%25eth0]:1");
    assert_eq!((scoped.ip(), scoped.zone()), ("fe80::1".parse::<IpAddr>().ok(), Some("eth0")));
    assert_eq!(scoped.authority(), "[fe80::1]:1");
    let socket = url("unixs://localhost:2379");
    assert_eq!(socket.socket_path(), Some("localhost:2379".as_ref()));
    assert_eq!((socket.host(), socket.is_tls()), ("localhost", true));
}

#[test]
fn a_message_over_the_limit_is_refused_by_its_header() {
    let mut decoder = Decoder::new(3);
    decoder.push(framed(b"abc"));
    decoder.push(framed(b"abcd").slice(..5));
    assert_eq!(decoder.pop().unwrap().unwrap().bytes, "abc");
    assert_eq!(decoder.pop().err().unwrap().code, Code::ResourceExhausted);
}

proptest! {
    #[test]
    fn whatever_parses_as_a_url_parses_back(text in "(http|unix|HTTPS):/{0,3}[\\[\\]:%0-9a-fé./]{0,12}") {
        if let Ok(parsed) = text.parse::<Url>() {
            prop_assert_eq!(&url(parsed.as_str()), &parsed);
            prop_assert!(parsed.authority().parse::<http::uri::Authority>().is_ok());
        }
    }

    #[test]
    fn messages_survive_any_cutting(messages: Vec<Vec<u8>>, piece in 1..300_usize, lazy: bool) {
        let wire: Vec<u8> = messages.iter().flat_map(|message| framed(message)).collect();
        let (mut decoder, mut decoded) = (Decoder::new(1000), Vec::new());
        for piece in wire.chunks(piece) {
            decoder.push(Bytes::copy_from_slice(piece));
            let ready = std::iter::from_fn(|| decoder.pop().unwrap());
            decoded.extend(ready.take(if lazy { 1 } else { usize::MAX }));
        }
        decoded.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
        prop_assert!(decoder.is_empty());
        prop_assert!(decoded.iter().map(|message| &message.bytes).eq(&messages));
    }

    #[test]
    fn any_text_survives_as_a_status(text in "(?s).*") {
        let (error, mut trailers) = (RpcError::new(Code::Aborted, text), HeaderMap::new());
        write_status(&mut trailers, Err(&error));
        prop_assert_eq!(read_status(&trailers), Some(Err(error)));
    }
}
