//! TCP relays that hold back what passes in either direction. Not every kernel has netem.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};

use crate::alarm::Alarm;

const CHUNK_BYTES: usize = 256 << 10;
/// Far more than is read within a delay, so only a slow receiver holds up the sender.
const CHUNKS_UNDER_WAY: usize = 256;

pub(super) struct Route {
    pub(super) listener: std::net::TcpListener,
    pub(super) destination: SocketAddr,
}

/// They run until this is dropped, on one thread that the generator cannot hold up.
pub(super) struct Relays {
    _stop: oneshot::Sender<()>,
}

impl Relays {
    pub(super) fn start(routes: Vec<Route>, one_way: Duration) -> Self {
        let (stop, stopped) = oneshot::channel();
        thread::spawn(move || {
            crate::runtime().block_on(async {
                for route in routes {
                    tokio::spawn(accept(route, one_way));
                }
                stopped.await.ok();
            });
        });
        Self { _stop: stop }
    }
}

async fn accept(Route { listener, destination }: Route, one_way: Duration) {
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let (caller, _) = listener.accept().await.expect("a relay accepts");
        // An error closes both connections, and the members dial again.
        tokio::spawn(relay(caller, destination, one_way));
    }
}

async fn relay(
    mut caller: TcpStream,
    destination: SocketAddr,
    one_way: Duration,
) -> io::Result<()> {
    let mut callee = TcpStream::connect(destination).await?;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    tokio::try_join!(
        forward(from_caller, to_callee, one_way),
        forward(from_callee, to_caller, one_way)
    )?;
    Ok(())
}

async fn forward(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, delay: Duration) -> io::Result<()> {
    let (sender, mut under_way) = mpsc::channel(CHUNKS_UNDER_WAY);
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let chunk = (Instant::now() + delay, buffer[..length].to_vec());
            sender.send(chunk).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let write = async {
        let mut alarm = Alarm::new();
        while let Some((due, bytes)) = under_way.recv().await {
            alarm.until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
