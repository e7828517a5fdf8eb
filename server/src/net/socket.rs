//! How sockets are opened and tuned.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use super::{Stream, Url};

/// The kernel lowers it to its own maximum.
const BACKLOG: i32 = 65_535;
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SocketOptions {
    pub reuse_port: bool,
}

/// Removes a Unix socket's file when dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

pub(super) fn listen(
    url: &Url,
    options: SocketOptions,
) -> io::Result<(Socket, Option<SocketFile>)> {
    let socket = match url.socket_path() {
        Some(path) => bind_unix(path)?,
        None => bind_host(url, options)?,
    };
    let file = url.socket_path().map(|path| SocketFile(path.into()));
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)?;
    Ok((socket, file))
}

fn bind_host(url: &Url, options: SocketOptions) -> io::Result<Socket> {
    let ip = match (url.ip(), url.host()) {
        (Some(ip), _) => ip,
        (None, "") => Ipv4Addr::UNSPECIFIED.into(),
        (None, "localhost") => Ipv4Addr::LOCALHOST.into(),
        (None, _) => {
            return Err(io::Error::other(
                "the host to listen on must be an IP address or localhost",
            ));
        }
    };
    if !ip.is_unspecified() {
        return bind_tcp(address(ip, url)?, options);
    }
    // Either wildcard stands for both families, as it does in etcd, if the host has both.
    match bind_tcp((Ipv6Addr::UNSPECIFIED, url.port()).into(), options) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            bind_tcp((Ipv4Addr::UNSPECIFIED, url.port()).into(), options)
        }
        bound => bound,
    }
}

fn bind_tcp(address: SocketAddr, options: SocketOptions) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Always, or a restart would have to wait for the old connections to time out.
    socket.set_reuse_address(true)?;
    if options.reuse_port {
        socket.set_reuse_port(true)?;
    }
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Replaces the socket that a killed process left, but no live one and no other kind of file.
fn bind_unix(path: &Path) -> io::Result<Socket> {
    if let Ok(existing) = std::fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            return Err(io::Error::other("a file that is not a socket has that name"));
        }
        if std::os::unix::net::UnixStream::connect(path).is_err() {
            std::fs::remove_file(path)?;
        }
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    Ok(socket)
}

/// `ip` with the URL's port and zone.
pub(super) fn address(ip: IpAddr, url: &Url) -> io::Result<SocketAddr> {
    scoped(ip, url.port(), url.zone())
}

/// `zone` is an interface's name or number.
pub(super) fn scoped(ip: IpAddr, port: u16, zone: Option<&str>) -> io::Result<SocketAddr> {
    let (IpAddr::V6(ip), Some(zone)) = (ip, zone) else { return Ok((ip, port).into()) };
    let by_name = || std::fs::read_to_string(format!("/sys/class/net/{zone}/ifindex")).ok();
    let index = zone.parse().ok().or_else(|| by_name()?.trim().parse().ok());
    let index = index.ok_or_else(|| io::Error::other(format!("no interface is named {zone}")))?;
    Ok(SocketAddrV6::new(ip, port, 0, index).into())
}

pub(super) enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    pub(super) fn register(socket: Socket, is_unix: bool) -> io::Result<Self> {
        if is_unix {
            UnixListener::from_std(OwnedFd::from(socket).into()).map(Self::Unix)
        } else {
            TcpListener::from_std(socket.into()).map(Self::Tcp)
        }
    }

    /// A connection that belongs to no runtime yet, and the address that it came from.
    pub(super) async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, mut from) = listener.accept().await?;
                // A dual-stack socket reports an IPv4 caller as ::ffff:a.b.c.d.
                from.set_ip(from.ip().to_canonical());
                Ok((stream.into_std()?.into(), Some(from)))
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                Ok((OwnedFd::from(stream.into_std()?).into(), None))
            }
        }
    }
}

/// Registers an accepted socket with the calling runtime.
pub(super) fn adopt(socket: Socket, is_tcp: bool) -> io::Result<Stream> {
    if is_tcp {
        tuned(TcpStream::from_std(socket.into())?)
    } else {
        UnixStream::from_std(OwnedFd::from(socket).into()).map(Stream::Unix)
    }
}

pub(super) async fn connect(
    to: SocketAddr,
    from: Option<IpAddr>,
    write_timeout: Option<Duration>,
) -> io::Result<Stream> {
    let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(from) = from.filter(|from| from.is_ipv4() == to.is_ipv4()) {
        socket.bind((from, 0).into())?;
    }
    let stream = socket.connect(to).await?;
    if write_timeout.is_some() {
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_user_timeout(write_timeout)?;
    }
    // TCP connects a socket to itself if the kernel picks the port of the dead server for it.
    if stream.local_addr()? == to {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    tuned(stream)
}

fn tuned(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE).with_interval(KEEPALIVE_INTERVAL);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    Ok(Stream::Tcp(stream))
}

/// Go programs do this as they start, so unit files written for etcd may rely on it.
pub(super) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Refused only where there is no maximum, and then the present limit has to do.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub(crate) fn descriptor_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}
