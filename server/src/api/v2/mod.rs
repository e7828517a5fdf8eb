//! etcd's v2 API, as a view over the v3 store. A v2 index is a v3 revision.

mod error;
mod event;
mod expiry;
mod host;
mod layout;
mod login;
mod members;
mod path;
mod plan;
mod read;
mod request;
mod stats;
mod store;
mod view;
mod watch;
mod write;

use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderName, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use self::view::View;
use super::{ApiSettings, caller, respond};
use crate::net::{Body, BoxError, ConnectionInfo};
use crate::service::Service;

pub(crate) use host::{V2, V2Forwarder, V2Host, V2Status};

const INDEX: HeaderName = HeaderName::from_static("x-etcd-index");
const CLUSTER_ID: HeaderName = HeaderName::from_static("x-etcd-cluster-id");
const RAFT_INDEX: HeaderName = HeaderName::from_static("x-raft-index");
const RAFT_TERM: HeaderName = HeaderName::from_static("x-raft-term");

pub(super) enum Handler {
    /// With what to do about it.
    Off(&'static str),
    View(Box<View>),
    Forward(Arc<dyn V2Forwarder>),
}

impl Handler {
    pub(super) fn new(v2: V2, service: &Arc<dyn Service>, settings: &ApiSettings) -> Self {
        match v2 {
            V2::Off => Self::Off("the v2 API is off: start with --enable-v2=true"),
            V2::Absent => Self::Off("grpc-proxy has no v2 API: use a proxy with --proxy=on"),
            V2::View(host) => Self::View(Box::new(View::new(service.clone(), host, settings))),
            V2::Forward(forwarder) => Self::Forward(forwarder),
        }
    }

    pub(super) async fn serve(
        &self,
        connection: &ConnectionInfo,
        request: Request<Incoming>,
    ) -> Response<Body> {
        match self {
            Self::Off(advice) => respond::line(StatusCode::NOT_FOUND, advice),
            Self::View(view) => {
                let (head, body) = request.into_parts();
                view.serve(caller::identify(&head.headers, connection), head, body).await
            }
            Self::Forward(forwarder) => {
                let request = request.map(|body| body.map_err(BoxError::from).boxed_unsync());
                forwarder.forward(request, connection).await
            }
        }
    }

    pub(super) async fn expire_directories(&self) {
        if let Self::View(view) = self {
            view.expire_directories().await;
        }
    }
}

fn has_content_type(head: &Parts, wanted: &str) -> bool {
    let sent =
        head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    sent.is_some_and(|sent| sent.trim().eq_ignore_ascii_case(wanted))
}
