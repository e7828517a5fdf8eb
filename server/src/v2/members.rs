//! `/v2/members` and `/v2/machines`.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method as Verb, Response, StatusCode};
use quorate_proto::etcdserverpb::{
    Member, MemberAddRequest, MemberAddResponse, MemberListRequest, MemberListResponse,
    MemberRemoveRequest, MemberRemoveResponse, MemberUpdateRequest, MemberUpdateResponse,
};
use quorate_proto::{Code, Method, RpcError, error};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::{NO_CREDENTIALS, is_about_credentials};
use super::v3_client::V3Client;
use super::{V2Status, has_content_type};
use crate::api::respond;
use crate::net::Body;
use crate::service::RpcResult;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct MemberJson {
    id: String,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs", skip_deserializing)]
    client_urls: Vec<String>,
}

impl From<Member> for MemberJson {
    fn from(member: Member) -> Self {
        let Member { id, name, peer_ur_ls: peer_urls, client_ur_ls: client_urls, .. } = member;
        Self { id: format!("{id:x}"), name, peer_urls, client_urls }
    }
}

pub(super) async fn list(v3: &V3Client) -> RpcResult<Vec<Member>> {
    let request = MemberListRequest::default();
    let listed = v3.service.call(Method::MemberList, &v3.caller, &request).await;
    listed.map(|listed: MemberListResponse| listed.members)
}

pub(super) async fn machines(v3: &V3Client) -> RpcResult<Response<Body>> {
    let mut urls: Vec<_> = list(v3).await?.into_iter().flat_map(|it| it.client_ur_ls).collect();
    urls.sort();
    Ok(respond::text(StatusCode::OK, urls.join(", ")))
}

/// `id` is the rest of the path.
pub(super) async fn serve(
    v3: &V3Client,
    status: &V2Status,
    id: &str,
    head: &Parts,
    body: &[u8],
) -> RpcResult<Response<Body>> {
    let found = |status, value| Ok(respond::json(status, value));
    match (&head.method, id) {
        (&Verb::GET, "") => {
            let members: Vec<MemberJson> = list(v3).await?.into_iter().map(Into::into).collect();
            #[derive(Serialize)]
            struct List {
                members: Vec<MemberJson>,
            }
            found(StatusCode::OK, respond::to_json_line(&List { members }))
        }
        (&Verb::GET, "leader") => {
            let leader = list(v3).await?.into_iter().find(|member| member.id == status.leader);
            let leader = leader.ok_or(RpcError::new(Code::Unavailable, "During election"))?;
            found(StatusCode::OK, respond::to_json_line(&MemberJson::from(leader)))
        }
        (&Verb::GET, _) => Ok(refuse(StatusCode::NOT_FOUND, "Not found")),
        (&Verb::POST | &Verb::PUT, _) if !has_content_type(head, respond::JSON) => {
            let sent = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
            let text =
                format!("Bad Content-Type {}, accept application/json", sent.unwrap_or_default());
            Ok(refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, &text))
        }
        (&Verb::POST, _) => {
            let add = MemberAddRequest { peer_ur_ls: peer_urls(body)?, is_learner: false };
            let added: MemberAddResponse =
                v3.service.call(Method::MemberAdd, &v3.caller, &add).await?;
            let added = MemberJson::from(added.member.unwrap_or_default());
            found(StatusCode::CREATED, respond::to_json_line(&added))
        }
        (_, "") => Ok(respond::line(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed")),
        (verb, id) => match change(v3, verb, id, body).await {
            Ok(()) => Ok(respond::empty(StatusCode::NO_CONTENT)),
            Err(refusal) if refusal == error::MEMBER_NOT_FOUND => {
                Ok(refuse(StatusCode::NOT_FOUND, &format!("No such member: {id}")))
            }
            Err(refusal) => Err(refusal),
        },
    }
}

async fn change(v3: &V3Client, verb: &Verb, id: &str, body: &[u8]) -> RpcResult<()> {
    let V3Client { service, caller } = v3;
    let id = u64::from_str_radix(id, 16).map_err(|_| error::MEMBER_NOT_FOUND)?;
    if verb == Verb::DELETE {
        let remove = MemberRemoveRequest { id };
        service.call::<MemberRemoveResponse>(Method::MemberRemove, caller, &remove).await.map(drop)
    } else {
        let update = MemberUpdateRequest { id, peer_ur_ls: peer_urls(body)? };
        service.call::<MemberUpdateResponse>(Method::MemberUpdate, caller, &update).await.map(drop)
    }
}

fn peer_urls(body: &[u8]) -> RpcResult<Vec<String>> {
    let member = serde_json::from_slice::<MemberJson>(body);
    Ok(member.map_err(|error| RpcError::new(Code::InvalidArgument, error.to_string()))?.peer_urls)
}

/// The form that errors take outside `/v2/keys`.
pub(super) fn refuse(status: StatusCode, message: &str) -> Response<Body> {
    respond::json(status, json!({"message": message}).to_string())
}

pub(super) fn refusal_to_response(refusal: &RpcError) -> Response<Body> {
    if is_about_credentials(refusal) {
        refuse(StatusCode::UNAUTHORIZED, NO_CREDENTIALS)
    } else if [error::PEER_URL_EXISTS, error::MEMBER_EXISTS].contains(refusal) {
        refuse(StatusCode::CONFLICT, &refusal.message)
    } else {
        refuse(respond::status_for(refusal.code), &refusal.message)
    }
}
