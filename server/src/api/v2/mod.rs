//! etcd's v2 API, as a view over the v3 store.

mod host;

pub(crate) use host::{V2, V2Forwarder, V2Host, V2Status};

pub(super) struct Handler;
impl Handler {
    pub(super) fn new(
        _: V2,
        _: &std::sync::Arc<dyn crate::service::Service>,
        _: &super::ApiSettings,
    ) -> Self {
        Self
    }
    pub(super) async fn serve(
        &self,
        _: &super::connection::Connection,
        _: http::Request<hyper::body::Incoming>,
    ) -> http::Response<crate::net::Body> {
        super::respond::not_found()
    }
}
