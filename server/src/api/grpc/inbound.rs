//! A call's request messages.

use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures_util::{Stream, TryStreamExt};
use http::{HeaderMap, HeaderName};
use http_body::Body;
use quorate_proto::{Code, RpcError};

use crate::api::connection::RequestBody;
use crate::net::grpc_frame::{Decoder, Message};
use crate::service::shares::Unfinished;
use crate::service::{Party, RpcResult};

const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// Ends after the first error.
pub(super) struct Inbound {
    body: RequestBody,
    decoder: Decoder,
    unfinished: Unfinished,
    limit: usize,
    gzip: bool,
    ended: bool,
}

impl Inbound {
    pub(super) fn new(
        headers: &HeaderMap,
        body: RequestBody,
        limit: usize,
        party: &Party,
    ) -> RpcResult<Self> {
        let gzip = match headers.get(ENCODING) {
            Some(name) if name == "gzip" => true,
            Some(name) if name != "identity" && !name.is_empty() => {
                let text =
                    format!("grpc: Decompressor is not installed for grpc-encoding {name:?}");
                return Err(RpcError::new(Code::Unimplemented, text));
            }
            _ => false,
        };
        let (decoder, unfinished) = (Decoder::new(limit), Unfinished::of(party));
        Ok(Self { body, decoder, unfinished, limit, gzip, ended: false })
    }

    pub(super) async fn only_message(&mut self) -> RpcResult<Bytes> {
        let violation =
            |fault| internal(format!("cardinality violation: {fault} non-client-streaming RPC"));
        let message = self.try_next().await?;
        let message = message.ok_or_else(|| violation("received no request message from"))?;
        // The request is not finished until its stream ends, which the client may put off.
        let mut held = self.unfinished.another();
        held.grow_to(message.len())?;
        match self.try_next().await? {
            None => Ok(message),
            Some(_) => Err(violation("received multiple request messages for")),
        }
    }

    fn poll_message(&mut self, cx: &mut Context<'_>) -> Poll<RpcResult<Option<Bytes>>> {
        loop {
            if let Some(message) = self.decoder.pop()? {
                self.unfinished.clear();
                return Poll::Ready(self.decompress(message).map(Some));
            }
            self.unfinished.grow_to(self.decoder.buffered())?;
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) => self.decoder.push(frame.into_data().unwrap_or_default()),
                Some(Err(cause)) => {
                    let gone = |_| RpcError::new(Code::Cancelled, "context canceled");
                    return Poll::Ready(Err(cause
                        .downcast()
                        .map_or_else(gone, |refusal| *refusal)));
                }
                None if self.decoder.is_empty() => return Poll::Ready(Ok(None)),
                None => return Poll::Ready(Err(internal("unexpected EOF".into()))),
            }
        }
    }

    fn decompress(&self, message: Message) -> RpcResult<Bytes> {
        if !message.compressed {
            return Ok(message.bytes);
        }
        if !self.gzip {
            return Err(internal(
                "grpc: compressed flag set with identity or empty encoding".into(),
            ));
        }
        let (limit, mut plain) = (self.limit, Vec::new());
        MultiGzDecoder::new(&message.bytes[..])
            .take((limit as u64).saturating_add(1))
            .read_to_end(&mut plain)
            .map_err(|error| {
                internal(format!("grpc: failed to decompress the message: {error}"))
            })?;
        if plain.len() > limit {
            let text =
                format!("grpc: received message after decompression larger than max {limit}");
            return Err(RpcError::new(Code::ResourceExhausted, text));
        }
        Ok(plain.into())
    }
}

impl Stream for Inbound {
    type Item = RpcResult<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_message(cx)).transpose();
        self.ended = !matches!(next, Some(Ok(_)));
        Poll::Ready(next)
    }
}

fn internal(text: String) -> RpcError {
    RpcError::new(Code::Internal, text)
}
