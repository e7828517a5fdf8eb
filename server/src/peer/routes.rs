use std::sync::Arc;

use super::{PeerHost, Transport};
use crate::net::{ConnectionInfo, Stream};

pub(crate) async fn serve_connection(
    _stream: Stream,
    _info: ConnectionInfo,
    _transport: Transport,
    _host: Arc<dyn PeerHost>,
) {
    todo!()
}
