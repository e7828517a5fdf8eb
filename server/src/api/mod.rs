//! The client listener's wire formats, over one `Service`: gRPC, the JSON gateway, v2 and health.

mod access;
mod caller;
mod connection;
mod gateway;
mod grpc;
mod health;
mod meter;
mod respond;
mod router;
mod settings;
mod v2;

use std::sync::Arc;

use crate::service::Service;

pub(crate) use caller::{NO_LOGIN, SKIP_COMMON_NAME};
pub(crate) use settings::{ApiSettings, BODY_TIMEOUT, Routes};
pub(crate) use v2::{V2, V2Forwarder, V2Host, V2Status};

pub(crate) struct Api {
    service: Arc<dyn Service>,
    settings: ApiSettings,
    v2: v2::Handler,
}

impl Api {
    pub(crate) fn new(service: Arc<dyn Service>, settings: ApiSettings, v2: V2) -> Arc<Self> {
        meter::register();
        let v2 = v2::Handler::new(v2, &service, &settings);
        Arc::new(Self { service, settings, v2 })
    }

    /// Deletes v2 directories as their TTLs run out. A member runs this for as long as it serves.
    pub(crate) async fn expire_v2_directories(&self) {
        self.v2.expire_directories().await;
    }
}
