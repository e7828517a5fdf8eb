//! The client listener's wire formats, over one `Service`: gRPC, the JSON gateway and health.

mod access;
mod admission;
mod caller;
mod connection;
mod context;
mod counting;
mod gateway;
mod grpc;
mod health;
mod meter;
mod parties;
mod pprof;
mod proxies;
pub(crate) mod respond;
mod router;
mod settings;
mod v2_route;

use std::sync::Arc;

use crate::insight::{Admin, Counters};
use crate::log_limiter::LogLimiter;
use crate::service::{Service, Shares};

pub(crate) use caller::{NO_LOGIN, SKIP_COMMON_NAME};
#[cfg(any(fuzzing, test))]
pub(crate) use connection::fuzzing;
use proxies::ON_BEHALF_OF;
pub(crate) use proxies::{ORIGIN, TrustedProxies, on_behalf_of, on_own_behalf};
pub(crate) use settings::{ApiSettings, BODY_TIMEOUT, Routes};
pub(crate) use v2_route::{V2Handler, V2Route};

pub(crate) struct Api {
    service: Arc<dyn Service>,
    settings: ApiSettings,
    v2: V2Route,
    proxies: TrustedProxies,
    /// A proxy has none.
    admin: Option<Arc<Admin>>,
    /// Overload makes every call slow, and a line for each would add to it.
    slow_calls: LogLimiter,
}

impl Api {
    pub(crate) fn new(
        service: Arc<dyn Service>,
        settings: ApiSettings,
        v2: V2Route,
        proxies: TrustedProxies,
        admin: Option<Arc<Admin>>,
    ) -> Arc<Self> {
        meter::register();
        Arc::new(Self { service, settings, v2, proxies, admin, slow_calls: LogLimiter::default() })
    }

    fn counters(&self) -> Option<&Counters> {
        self.admin.as_ref().map(|admin| &admin.insight.counters)
    }

    pub(crate) fn shares(&self) -> &Arc<Shares> {
        self.service.shares()
    }
}
