use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::parties::Parties;
use super::{Api, ON_BEHALF_OF, Routes, access, caller, proxies};
use crate::net::ConnectionInfo;
use crate::service::shares::turns;
use crate::service::{Caller, Party};

/// What the requests of one connection share.
pub(super) struct ConnectionContext {
    pub api: Arc<Api>,
    pub info: ConnectionInfo,
    pub routes: Routes,
    pub stop: CancellationToken,
    parties: Parties,
    /// Looked into when it first says that it speaks for someone.
    is_trusted_proxy: OnceCell<bool>,
    /// What takes the connection over from HTTP, after an upgrade.
    sequel: Mutex<Option<(BoxFuture<'static, ()>, Party)>>,
}

impl ConnectionContext {
    pub(super) fn new(
        api: Arc<Api>,
        info: ConnectionInfo,
        routes: Routes,
        stop: CancellationToken,
    ) -> Self {
        let parties = Parties::new(api.shares().clone(), &info);
        turns::charge_to(&parties.own);
        Self {
            api,
            info,
            routes,
            stop,
            parties,
            is_trusted_proxy: OnceCell::new(),
            sequel: Mutex::default(),
        }
    }

    pub(super) async fn identify(&self, headers: &mut HeaderMap) -> Caller {
        access::disown_unlisted_origin(&self.api.settings, headers);
        if !self.is_trusted_proxy.initialized() && headers.contains_key(ON_BEHALF_OF) {
            let check = || self.api.proxies.include(&self.info);
            Box::pin(self.is_trusted_proxy.get_or_init(check)).await;
        }
        let is_trusted = self.is_trusted_proxy.get() == Some(&true);
        caller::identify(headers, &self.info, is_trusted, |token, behalf| {
            let user = token.and_then(|token| self.user_of(token));
            let has_user = user.is_some();
            let party = match (user, behalf.and_then(proxies::read_behalf)) {
                (user, Some((connection, name))) => {
                    self.parties.named(user.unwrap_or(name), connection)
                }
                (Some(user), None) => self.party_of_user(user),
                (None, None) => self.parties.own.for_new_call(),
            };
            (party, has_user)
        })
    }

    /// For a token that came some other way than in a header.
    pub(super) fn with_token(&self, caller: Caller, token: &str) -> Caller {
        let party = self.user_of(token).map_or(caller.party, |user| self.party_of_user(user));
        Caller { party, token: Some(token.into()), ..caller }
    }

    fn user_of(&self, token: &str) -> Option<Arc<str>> {
        let service = &self.api.service;
        service.user_of(token).or_else(|| service.user_of(&self.api.v2.token_for(token)?))
    }

    fn party_of_user(&self, user: Arc<str>) -> Party {
        let party = self.parties.named(user, 0);
        turns::charge_to(&party);
        party
    }

    pub(super) fn continue_with(
        &self,
        party: Party,
        sequel: impl Future<Output = ()> + Send + 'static,
    ) {
        *self.sequel.lock() = Some((sequel.boxed(), party));
    }

    pub(super) fn take_sequel(&self) -> Option<(BoxFuture<'static, ()>, Party)> {
        self.sequel.lock().take()
    }
}
