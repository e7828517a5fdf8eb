//! Between JSON and encoded messages, by the schema.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DeserializeOptions, DynamicMessage, MethodDescriptor, SerializeOptions};
use quorate_proto::{Code, Method, RpcError, SCHEMA};

use super::numbers;
use crate::service::{Budget, Reply, Room, RpcResult};

/// A larger reply is converted on another thread, so that it holds up no other connection.
const INLINE_BYTES: usize = 256 << 10;

/// Such replies are held whole until they are sent. Counted as protobuf, they share this much.
static LARGE_REPLIES: LazyLock<Budget> = LazyLock::new(|| Budget::new(64 << 20, u64::MAX));
const PATIENCE: Duration = Duration::from_secs(10);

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

pub(super) async fn reply(method: Method, reply: Reply, wrapping: Wrapping) -> RpcResult<Bytes> {
    if reply.len() <= INLINE_BYTES {
        return to_json(method, reply.into_bytes().await?, wrapping);
    }
    let room = LARGE_REPLIES.reserve(reply.len(), tokio::time::sleep(PATIENCE)).await;
    // etcd's error tells a client that nothing was done, which is true only of a read.
    let _room = room.map_err(|refusal| match method {
        Method::Range | Method::RangeStream => refusal,
        _ => RpcError::new(
            Code::ResourceExhausted,
            "the call ran, but there is no room for its reply among other large JSON replies",
        ),
    })?;
    let encoded = reply.into_bytes().await?;
    let convert = move || {
        let json = to_json(method, encoded, wrapping)?;
        Ok(Bytes::from_owner(Unsent { json, _room }))
    };
    tokio::task::spawn_blocking(convert).await.map_err(internal)?
}

struct Unsent {
    json: Bytes,
    _room: Room,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn to_json(method: Method, encoded: Bytes, (before, after): Wrapping) -> RpcResult<Bytes> {
    let mut json = Vec::with_capacity(encoded.len() * 3 / 2 + 256);
    let message =
        DynamicMessage::decode(SIGNATURES[method as usize].output(), encoded).map_err(internal)?;
    let options = SerializeOptions::new().use_proto_field_name(true);
    json.extend(before);
    message
        .serialize_with_options(&mut serde_json::Serializer::new(&mut json), &options)
        .map_err(internal)?;
    json.extend(after);
    Ok(json.into())
}

fn internal(error: impl std::error::Error) -> RpcError {
    RpcError::new(Code::Internal, format!("cannot write the reply as JSON: {error}"))
}
