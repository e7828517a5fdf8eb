//! The client listener's wire formats, over one `Service`: gRPC, the JSON gateway and health.

mod access;
mod caller;
mod connection;
mod context;
mod gateway;
mod grpc;
mod health;
mod meter;
pub(crate) mod respond;
mod router;
mod settings;
mod v2_route;

use std::sync::Arc;

use crate::log_limiter::LogLimiter;
use crate::service::Service;

pub(crate) use caller::{NO_LOGIN, SKIP_COMMON_NAME, identify};
#[cfg(any(fuzzing, test))]
pub(crate) use connection::fuzzing;
pub(crate) use settings::{ApiSettings, BODY_TIMEOUT, Routes};
pub(crate) use v2_route::{V2Handler, V2Route};

pub(crate) struct Api {
    service: Arc<dyn Service>,
    settings: ApiSettings,
    v2: V2Route,
    /// Overload makes every call slow, and a line for each would add to it.
    slow_calls: LogLimiter,
}

impl Api {
    pub(crate) fn new(service: Arc<dyn Service>, settings: ApiSettings, v2: V2Route) -> Arc<Self> {
        meter::register();
        Arc::new(Self { service, settings, v2, slow_calls: LogLimiter::default() })
    }
}
