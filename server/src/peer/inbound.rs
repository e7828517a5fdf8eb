//! Dials a peer's `message` stream and reads it, again and again.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use quorate_proto::raftpb::Message;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::frames::{self, BadMessage, Frames, MAX_MESSAGE_BYTES};
use super::handshake::{self, RAFT_TO, Stranger, id_header};
use super::local::Local;
use super::remote::Remote;
use super::response::ResponseReader;
use super::{PeerEvent, path};
use crate::net::{Alpn, DialError, Dialer, Stream, Url};
use crate::replica::founding::Mark;

/// A dying process may close its streams before its listener, so the first redials come quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("no answer in time")]
    Silent,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Stranger(#[from] Stranger),
    #[error("it says that this member has been removed")]
    Removed,
    #[error(
        "--force-new-cluster has dropped this member there, so the two were founded separately"
    )]
    Dropped,
    #[error("it answered {0}: {1:?}")]
    Status(StatusCode, String),
    #[error(transparent)]
    Message(#[from] BadMessage),
}

impl Fault {
    fn at(&self, url: &Url, dialer: &Dialer) -> String {
        match self {
            Self::Dial(names_the_url) => names_the_url.to_string(),
            Self::Io(error) => format!("{url}: {}", dialer.explain(error)),
            _ => format!("{url}: {self}"),
        }
    }
}

pub(super) async fn follow(local: Arc<Local>, peer: Arc<Remote>) {
    let mut pause = Duration::ZERO;
    // Counted from the loss of a stream until the peer is reported down.
    let mut refusals: Option<usize> = None;
    loop {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let Some(url) = peer.url() else { continue };
        match open(&local, &peer, &url).await {
            Ok((stream, mark)) => {
                let opened = Instant::now();
                peer.set_active(true);
                let receiving = receive(local.clone(), peer.clone(), stream, mark);
                let receiving = peer.stop.clone().run_until_cancelled_owned(receiving);
                let Ok(Some(Err(fault))) = local.raft_runtime.spawn(receiving).await else {
                    return;
                };
                peer.set_active(false);
                peer.warn("lost the stream from a peer", fault.at(&url, &local.dialer));
                refusals = Some(0);
                if opened.elapsed() >= LONGEST_PAUSE {
                    pause = Duration::ZERO;
                }
            }
            Err(fault) => {
                peer.url_failed(&url);
                peer.warn("cannot connect to a peer", fault.at(&url, &local.dialer));
                let is_refused = matches!(&fault, Fault::Dial(error) if error.is_refused());
                refusals = refusals.map(|count| if is_refused { count + 1 } else { 0 });
                if refusals.take_if(|count| is_refused && *count >= peer.url_count()).is_some() {
                    local.report(PeerEvent::Down(peer.id)).await;
                }
                match fault {
                    Fault::Removed => local.report(PeerEvent::RemovedBy(peer.id)).await,
                    Fault::Dropped => local.report(PeerEvent::DroppedBy(peer.id)).await,
                    _ => {}
                }
            }
        }
    }
}

/// Each step of the dial has its own limit. One over all of it could end every lookup too soon.
async fn open(
    local: &Local,
    peer: &Remote,
    url: &Url,
) -> Result<(ResponseReader<Stream>, Option<Mark>), Fault> {
    let stream = local.dialer.dial(url, Alpn::None).await?;
    let asking = timeout(local.read_timeout, ask_for_stream(local, peer, url, stream));
    asking.await.unwrap_or(Err(Fault::Silent))
}

async fn ask_for_stream(
    local: &Local,
    peer: &Remote,
    url: &Url,
    mut stream: Stream,
) -> Result<(ResponseReader<Stream>, Option<Mark>), Fault> {
    stream.write_all(&request(local, peer, url)).await?;
    stream.flush().await?;
    let mut response = ResponseReader::new(stream, local.read_timeout);
    let (status, headers) = response.head().await?;
    if local.handshake.is_dropped_in(&headers) {
        return Err(Fault::Dropped);
    }
    if matches!(status, StatusCode::OK | StatusCode::GONE | StatusCode::PRECONDITION_FAILED) {
        local.handshake.check_cluster(&headers)?;
    }
    match status {
        StatusCode::OK => Ok((response, handshake::mark(&headers))),
        StatusCode::GONE => Err(Fault::Removed),
        _ => Err(Fault::Status(status, response.excerpt())),
    }
}

fn request(local: &Local, peer: &Remote, url: &Url) -> Vec<u8> {
    let (path, id, host) = (path::MESSAGE_STREAM, local.handshake.member_id, url.authority());
    let mut request = format!("GET {path}{id:x} HTTP/1.1\r\nhost: {host}\r\n").into_bytes();
    let mut headers = local.handshake.request_headers();
    headers.insert(RAFT_TO, id_header(peer.id));
    for (name, value) in &headers {
        request.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    request
}

async fn receive(
    local: Arc<Local>,
    peer: Arc<Remote>,
    mut response: ResponseReader<Stream>,
    mark: Option<Mark>,
) -> Result<Infallible, Fault> {
    response.move_to_this_runtime()?;
    let mut frames = Frames::new(MAX_MESSAGE_BYTES);
    loop {
        local.handshake.check_mark(mark)?;
        let mut messages = Vec::new();
        while let Some(piece) = response.piece()? {
            frames.push(piece);
            take_messages(&local, &peer, &mut frames, &mut messages)?;
        }
        if !messages.is_empty() {
            local.report(PeerEvent::Messages(messages)).await;
        }
        peer.received_bytes.inc_by(response.read().await? as u64);
    }
}

fn take_messages(
    local: &Local,
    peer: &Remote,
    frames: &mut Frames,
    messages: &mut Vec<Message>,
) -> Result<(), BadMessage> {
    while let Some(mut message) = frames.next()? {
        if frames::is_link_heartbeat(&message) {
            continue;
        }
        // The stream is still in step, so only this message is lost.
        match frames::admit(&mut message, peer.id, local.handshake.member_id) {
            Ok(()) => messages.push(message),
            Err(cause) => peer.warn("refused a message from a peer", cause),
        }
    }
    Ok(())
}
