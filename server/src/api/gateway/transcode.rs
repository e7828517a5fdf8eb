//! Between JSON and encoded messages, by the schema.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DeserializeOptions, DynamicMessage, MethodDescriptor, SerializeOptions,
};
use quorate_proto::{Code, DESCRIPTORS, Method, RpcError};

use crate::service::{Reply, RpcResult};

/// A larger reply is converted on another thread, so that it holds up no other connection.
const INLINE_BYTES: usize = 256 << 10;

static SIGNATURES: LazyLock<Vec<MethodDescriptor>> = LazyLock::new(|| {
    let schema = DescriptorPool::decode(DESCRIPTORS).expect("the build wrote a valid schema");
    let find = |method: &Method| {
        let service = schema.get_service_by_name(method.service());
        let found = service.and_then(|it| it.methods().find(|rpc| rpc.name() == method.name()));
        found.expect("every method is in the schema")
    };
    Method::ALL.iter().map(find).collect()
});

pub(super) fn request(method: Method, json: &[u8]) -> RpcResult<Bytes> {
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let mut input = serde_json::Deserializer::from_slice(json);
    let kind = SIGNATURES[method as usize].input();
    match DynamicMessage::deserialize_with_options(kind.clone(), &mut input, &options) {
        Ok(message) => Ok(message.encode_to_vec().into()),
        Err(error) => {
            let text = format!("the body is not a valid {}: {error}", kind.name());
            Err(RpcError::new(Code::InvalidArgument, text))
        }
    }
}

/// What surrounds a reply's JSON.
pub(super) type Wrapping = (&'static [u8], &'static [u8]);

pub(super) async fn reply(method: Method, reply: Reply, wrapping: Wrapping) -> RpcResult<Bytes> {
    let is_small = reply.len() <= INLINE_BYTES;
    let convert = move || to_json(method, reply.into_bytes(), wrapping);
    if is_small {
        convert()
    } else {
        tokio::task::spawn_blocking(convert).await.map_err(internal)?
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
