//! Between JSON and encoded messages, by the schema.

use std::fmt::Display;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Response, StatusCode};
use prost::Message;
use prost_reflect::{
    DeserializeOptions, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use quorate_proto::{Code, Method, RpcError, SCHEMA};

use super::long_json::{CHUNK_BYTES, Converter};
use super::numbers;
use crate::api::respond;
use crate::net::{self, Body};
use crate::service::shares::turns;
use crate::service::{Budget, Party, Reply, RpcResult};

/// A larger reply is converted piece by piece, as the client reads it.
const WHOLE_BYTES: usize = 64 << 10;

static SIGNATURES: LazyLock<Vec<MethodDescriptor>> = LazyLock::new(|| {
    let find = |method: &Method| {
        let service = SCHEMA.get_service_by_name(method.service());
        let found = service.and_then(|it| it.methods().find(|rpc| rpc.name() == method.name()));
        found.expect("every method is in the schema")
    };
    Method::ALL.iter().map(find).collect()
});

pub(super) fn request(method: Method, json: &[u8]) -> RpcResult<Bytes> {
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let mut input = serde_json::Deserializer::from_slice(json);
    let kind = SIGNATURES[method as usize].input();
    let parsed = DynamicMessage::deserialize_with_options(kind.clone(), &mut input, &options);
    // Such numbers are rare, and finding them takes a tree of the whole request.
    let parsed = parsed.or_else(|error| {
        let mut tree = serde_json::from_slice(json)?;
        if !numbers::spell_out(&mut tree, &kind) {
            return Err(error);
        }
        DynamicMessage::deserialize_with_options(kind.clone(), tree, &options)
    });
    match parsed {
        Ok(message) => Ok(message.encode_to_vec().into()),
        Err(error) => {
            let text = format!("the body is not a valid {}: {error}", kind.name());
            Err(RpcError::new(Code::InvalidArgument, text))
        }
    }
}

/// What surrounds a reply's JSON.
pub(super) type Wrapping = (&'static [u8], &'static [u8]);

/// A line of a stream.
pub(super) const AS_RESULT: Wrapping = (b"{\"result\":", b"}\n");

/// The text of one reply or error.
pub(super) struct Json {
    first: Option<Bytes>,
    rest: Option<Box<Converter>>,
}

impl From<Bytes> for Json {
    fn from(whole: Bytes) -> Self {
        Self { first: Some(whole), rest: None }
    }
}

impl Json {
    /// After an error, the text is broken off, and nothing may follow it.
    pub(super) async fn next_chunk(&mut self) -> RpcResult<Option<Bytes>> {
        if self.first.is_some() {
            return Ok(self.first.take());
        }
        let Some(mut rest) = self.rest.take() else { return Ok(None) };
        // A client that reads fast would otherwise keep the thread to itself.
        turns::give_way().await;
        let chunk = rest.next_chunk().await?;
        self.rest = (!rest.is_finished()).then_some(rest);
        Ok(Some(chunk))
    }

    pub(super) fn is_finished(&self) -> bool {
        self.first.is_none() && self.rest.is_none()
    }

    /// It has a Content-Length if the text is one chunk.
    pub(super) fn into_response(self) -> Response<Body> {
        match self {
            Self { first: Some(whole), rest: None } => respond::json(StatusCode::OK, whole),
            long => response(stream::iter([long])),
        }
    }
}

/// The body fails if a text breaks off, so that no client takes it for complete.
pub(super) fn response(texts: impl Stream<Item = Json> + Send + 'static) -> Response<Body> {
    respond::with_body(StatusCode::OK, respond::JSON, net::from_stream(chunks(texts)))
}

/// Ends with the first error.
pub(super) fn chunks(
    texts: impl Stream<Item = Json> + Send + 'static,
) -> impl Stream<Item = RpcResult<Bytes>> {
    let none = Json { first: None, rest: None };
    stream::try_unfold((none, texts.boxed()), |(mut text, mut texts)| async move {
        loop {
            if let Some(chunk) = text.next_chunk().await? {
                return Ok(Some((chunk, (text, texts))));
            }
            let Some(next) = texts.next().await else { return Ok(None) };
            text = next;
        }
    })
}

/// Makes the first chunk at once: while nothing has been sent, a failure can still be the answer.
pub(super) async fn reply(method: Method, reply: Reply, wrapping: Wrapping) -> RpcResult<Json> {
    if reply.len() <= WHOLE_BYTES {
        let mut json = Vec::with_capacity(reply.len() * 3 / 2 + 256);
        json.extend(wrapping.0);
        write_json(reply_kind(method), reply.into_bytes().await?, &mut json)?;
        json.extend(wrapping.1);
        return Ok(Bytes::from(json).into());
    }
    let mut rest = Box::new(Converter::new(reply_kind(method), reply, wrapping, CHUNK_BYTES));
    let first = Some(rest.next_chunk().await?);
    Ok(Json { first, rest: (!rest.is_finished()).then_some(rest) })
}

/// A line of a stream over HTTP. A watch's is one chunk, since etcd3gw parses each chunk alone.
pub(super) async fn line(party: Party, method: Method, message: Reply) -> RpcResult<Json> {
    if method != Method::Watch || message.len() <= WHOLE_BYTES {
        return reply(method, message, AS_RESULT).await;
    }
    let mut room = party.reserve(Budget::WholeReplies, 2 * message.len()).await;
    let mut whole = Vec::with_capacity(message.len() * 3 / 2);
    let mut text = reply(method, message, AS_RESULT).await?;
    while let Some(chunk) = text.next_chunk().await? {
        whole.extend_from_slice(&chunk);
    }
    whole.shrink_to_fit();
    room.shrink_to(whole.len());
    Ok(room.tied_to(whole.into()).into())
}

pub(super) fn reply_kind(method: Method) -> MessageDescriptor {
    SIGNATURES[method as usize].output()
}

pub(super) fn write_json(
    kind: MessageDescriptor,
    encoded: Bytes,
    json: &mut Vec<u8>,
) -> RpcResult<()> {
    let message = DynamicMessage::decode(kind, encoded).map_err(internal)?;
    let options = SerializeOptions::new().use_proto_field_name(true);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(json), &options)
        .map_err(internal)
}

pub(super) fn internal(cause: impl Display) -> RpcError {
    RpcError::new(Code::Internal, format!("cannot write the reply as JSON: {cause}"))
}
