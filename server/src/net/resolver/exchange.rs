//! One question to one name server: over UDP, and over TCP if the answer does not fit.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hickory_resolver::config::{ConnectionConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::{
    DnsUdpSocket, RuntimeProvider, TokioHandle, TokioRuntimeProvider, TokioTime,
};
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::proto::op::{DnsRequest, DnsResponse};
use hickory_resolver::{ConnectionProvider, PoolContext, TlsConfig};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;

use super::conf::Conf;

const HEADER_BYTES: usize = 12;

pub(super) async fn exchange(
    server: SocketAddr,
    request: DnsRequest,
    conf: &Conf,
) -> Result<DnsResponse, NetError> {
    let mut options = ResolverOpts::default();
    options.timeout = conf.timeout();
    let context = PoolContext::new(options, TlsConfig::new()?);
    // Dropping it ends hickory's tasks.
    let sockets = Sockets { server, tokio: TokioRuntimeProvider::default() };
    let over = async |protocol: ConnectionConfig| {
        let ask = async {
            let connection = sockets.new_connection(server.ip(), &protocol, &context)?.await?;
            connection.send(request.clone()).first_answer().await
        };
        tokio::time::timeout(conf.timeout(), ask).await.unwrap_or(Err(NetError::Timeout))
    };
    let [mut udp, mut tcp] = [ConnectionConfig::udp(), ConnectionConfig::tcp()];
    (udp.port, tcp.port) = (server.port(), server.port());
    if !conf.options.use_vc {
        let response = over(udp).await?;
        if !response.truncation {
            return Ok(response);
        }
    }
    over(tcp).await
}

/// hickory's own sockets know no IPv6 zones, and take a closed port for a silent one.
#[derive(Clone)]
struct Sockets {
    server: SocketAddr,
    tokio: TokioRuntimeProvider,
}

impl RuntimeProvider for Sockets {
    type Handle = TokioHandle;
    type Timer = TokioTime;
    type Udp = ConnectedUdp;
    type Tcp = <TokioRuntimeProvider as RuntimeProvider>::Tcp;

    fn create_handle(&self) -> TokioHandle {
        self.tokio.create_handle()
    }

    fn connect_tcp(
        &self,
        _: SocketAddr,
        from: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> BoxFuture<'static, io::Result<Self::Tcp>> {
        self.tokio.connect_tcp(self.server, from, timeout)
    }

    fn bind_udp(
        &self,
        from: SocketAddr,
        _: SocketAddr,
    ) -> BoxFuture<'static, io::Result<ConnectedUdp>> {
        let server = self.server;
        async move {
            let socket = UdpSocket::bind(from).await?;
            socket.connect(server).await?;
            Ok(ConnectedUdp { socket, server })
        }
        .boxed()
    }
}

struct ConnectedUdp {
    socket: UdpSocket,
    server: SocketAddr,
}

#[async_trait]
impl DnsUdpSocket for ConnectedUdp {
    type Time = TokioTime;

    /// hickory calls this one. Unlike polling, it wakes when the host refuses the datagram.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let mut datagram = vec![0; buffer.len() + 1];
        let received = self.socket.recv(&mut datagram).await?;
        let len = received.min(buffer.len());
        buffer[..len].copy_from_slice(&datagram[..len]);
        if let Some(header) = buffer[..len].first_chunk_mut() {
            disown_records_if_cut(header, received > len);
        }
        Ok((len, self.server))
    }

    fn poll_recv_from(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        let mut buffer = ReadBuf::new(buffer);
        self.socket
            .poll_recv(context, &mut buffer)
            .map_ok(|()| (buffer.filled().len(), self.server))
    }

    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        datagram: &[u8],
        _: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.socket.poll_send(context, datagram)
    }
}

/// An answer that ends inside a record would be ignored as garbage, and never asked for over TCP.
fn disown_records_if_cut(header: &mut [u8; HEADER_BYTES], was_too_long: bool) {
    const TRUNCATED: u8 = 0b10;
    let [_, _, flags, _, _, _, record_counts @ ..] = header;
    if was_too_long || *flags & TRUNCATED != 0 {
        *flags |= TRUNCATED;
        record_counts.fill(0);
    }
}
