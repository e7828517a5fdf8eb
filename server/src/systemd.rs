//! Tells the service manager how the process is doing, if one is listening.

use std::ffi::OsStr;
use std::io;
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tracing::warn;

/// `state` is one of sd_notify's, such as `READY=1`.
pub(crate) fn notify(state: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|it| !it.is_empty()) else {
        return;
    };
    let send = || UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address(&socket)?);
    if let Err(error) = send() {
        warn!(?socket, %error, "cannot notify the service manager at NOTIFY_SOCKET");
    }
}

fn address(socket: &OsStr) -> io::Result<SocketAddr> {
    match socket.as_encoded_bytes() {
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(socket),
    }
}
