//! Finds out why a port hung up on plain HTTP. Go's servers, for one, give no reason.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Alpn, Dialer, Url};

const PATIENCE: Duration = Duration::from_secs(5);

/// A handshake record that holds an empty ClientHello.
const HELLO: [u8; 9] = [22, 3, 1, 0, 4, 1, 0, 0, 0];

/// Says so if `url` is plain, and its port answers a TLS hello with a handshake or an alert.
pub(crate) async fn name_tls_port(dialer: &Dialer, url: &Url) -> Option<String> {
    if url.is_tls() {
        return None;
    }
    let probe = async {
        let mut stream = dialer.dial(url, Alpn::None).await.ok()?;
        stream.write_all(&HELLO).await.ok()?;
        let mut reply = [0; 2];
        stream.read_exact(&mut reply).await.ok().map(|_| reply)
    };
    let is_tls = matches!(tokio::time::timeout(PATIENCE, probe).await, Ok(Some([21 | 22, 3])));
    let scheme = if url.is_unix() { "unixs" } else { "https" };
    is_tls.then(|| format!("{url} is a TLS port: use {scheme}://"))
}
