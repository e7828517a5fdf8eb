//! Who makes a call, and from where.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::shares::MAX_NAME_BYTES;
use super::{Party, TraceHeaders};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// What the transport knows about whoever makes a call. Nothing here has been authorized.
#[derive(Clone)]
pub(crate) struct Caller {
    /// Whose share the call uses.
    pub party: Party,
    /// From the `token` or `authorization` metadata, without any `Bearer ` prefix.
    pub token: Option<Arc<str>>,
    /// The CN of the verified client certificate, where that may stand for a user.
    pub common_name: Option<Arc<str>>,
    /// That CN, whether or not it may.
    pub certificate: Option<Arc<str>>,
    /// The `hasleader` metadata: fail rather than wait while there is no leader.
    pub require_leader: bool,
    pub remote: Option<SocketAddr>,
    pub relayed: Option<Relayed>,
    pub trace: Option<Arc<TraceHeaders>>,
}

/// What a proxy says about its client. It is read only when it is needed.
#[derive(Clone)]
pub(crate) struct Relayed {
    /// The client's address, a space, and its certificate's name with `ESCAPED` escaped.
    pub text: Arc<str>,
    pub is_trusted: bool,
    /// The call counts as the proxy's, since it is not trusted and no token names a user.
    pub counts_as_proxy: bool,
}

/// Where a call came from.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub address: Option<String>,
    pub certificate: Option<String>,
    /// The address of a trusted proxy, on whose word the other two are its client's.
    pub proxy: Option<String>,
    /// What a proxy that is not trusted gives as its client's address.
    pub claimed_address: Option<String>,
}

impl Caller {
    pub(crate) fn without_credentials(party: Party) -> Self {
        let (token, common_name, certificate, remote, relayed, trace) = Default::default();
        Self {
            party,
            token,
            common_name,
            certificate,
            require_leader: false,
            remote,
            relayed,
            trace,
        }
    }

    /// Its client's name. Behind a proxy that is not trusted, that is given as hearsay.
    pub(crate) fn client_name(&self) -> Cow<'_, str> {
        let Some(relayed) = self.relayed.as_ref().filter(|it| it.counts_as_proxy) else {
            return self.party.name().into();
        };
        let (address, certificate) = relayed.read();
        let client = certificate.unwrap_or_else(|| Party::name_of_address(address));
        format!("{client} via {}", self.party.name()).into()
    }

    pub(crate) fn origin(&self) -> Origin {
        let own = Origin {
            address: Some(address_text(self.remote)),
            certificate: self.certificate.as_deref().map(Into::into),
            ..Origin::default()
        };
        let Some(relayed) = &self.relayed else { return own };
        let (address, certificate) = relayed.read();
        let address = Some(address_text(address));
        match relayed.is_trusted {
            true => Origin { address, certificate, proxy: own.address, claimed_address: None },
            false => Origin { claimed_address: address, ..own },
        }
    }

    /// What a proxy says about this caller, as `Relayed::text`.
    pub(crate) fn to_relay(&self) -> String {
        if let Some(relayed) = self.relayed.as_ref().filter(|it| it.is_trusted) {
            return relayed.text.to_string();
        }
        let name = self.certificate.as_deref().unwrap_or_default();
        let name = utf8_percent_encode(&name[..name.floor_char_boundary(MAX_NAME_BYTES)], ESCAPED);
        // A header's value must not end in a space.
        format!("{} {name}", address_text(self.remote)).trim_end().into()
    }
}

impl Relayed {
    /// An address, and a name whose every byte is escaped.
    pub(crate) const MAX_BYTES: usize = 64 + 3 * MAX_NAME_BYTES;

    fn read(&self) -> (Option<SocketAddr>, Option<String>) {
        let (address, name) = self.text.split_once(' ').unwrap_or((&self.text, ""));
        let name = (!name.is_empty()).then(|| percent_decode_str(name).decode_utf8_lossy().into());
        (address.parse().ok(), name)
    }
}

fn address_text(address: Option<SocketAddr>) -> String {
    match address {
        Some(address) => SocketAddr::new(address.ip().to_canonical(), address.port()).to_string(),
        None => Party::name_of_address(None),
    }
}
