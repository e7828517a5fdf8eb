//! What one thread has counted since it was last asked.

use quorate_proto::{Code, Method, RpcError};

use super::table::{MAX_NAME_BYTES, Table};
use super::{Call, Load};
use crate::insight::request_keys::RequestKeys;
use crate::insight::space;

/// As `/registry/pods/`.
const PREFIX_DEPTH: usize = 2;

/// Stands between the reason and the client in a refusal's name. No text holds it.
pub(super) const SEPARATOR: u8 = 0xff;

pub(super) struct Tally {
    pub calls: [Load; Call::KINDS],
    pub refusal_count: u64,
    pub clients: Table<1024>,
    pub prefixes: Table<512>,
    pub keys: Table<512>,
    pub refusals: Table<256>,
    /// These two are by client.
    pub grants: Table<256>,
    pub renewals: Table<256>,
}

impl Default for Tally {
    fn default() -> Self {
        let (clients, prefixes, keys, refusals, grants, renewals) = Default::default();
        let calls = [Load::default(); Call::KINDS];
        Self { calls, refusal_count: 0, clients, prefixes, keys, refusals, grants, renewals }
    }
}

impl Tally {
    pub(super) fn add(&mut self, client: &str, call: Call, keys: &[&[u8]], load: Load) {
        self.calls[call.index()] += load;
        self.clients.add(client.as_bytes(), load);
        match (call, keys) {
            (Call::Rpc(Method::LeaseGrant), _) => self.grants.add(client.as_bytes(), load),
            (Call::Rpc(Method::LeaseKeepAlive), _) => self.renewals.add(client.as_bytes(), load),
            (_, []) => {}
            (_, [key]) => {
                self.keys.add(key, load);
                self.prefixes.add(space::prefix(key, PREFIX_DEPTH), load);
            }
            (_, keys) => self.divide(keys, load),
        }
    }

    /// Each key and each prefix has had the request, and a part of its bytes and time.
    fn divide(&mut self, keys: &[&[u8]], load: Load) {
        let (count, mut seen) = (keys.len() as u64, RequestKeys::default());
        let part = Load { bytes: load.bytes / count, nanos: load.nanos / count, ..load };
        for key in keys {
            let prefix = space::prefix(key, PREFIX_DEPTH);
            let requests = if seen.as_slice().contains(&prefix) { 0 } else { part.requests };
            self.keys.add(key, part);
            self.prefixes.add(prefix, Load { requests, ..part });
            seen.add(prefix);
        }
    }

    pub(super) fn add_refusal(&mut self, client: &str, refusal: &RpcError) {
        if refusal.code == Code::Cancelled {
            return;
        }
        let reason = &refusal.message[..refusal.message.floor_char_boundary(MAX_NAME_BYTES / 2)];
        let name = [reason.as_bytes(), client.as_bytes()].join(&SEPARATOR);
        self.refusal_count += 1;
        self.refusals.add(&name, Load { requests: 1, ..Load::default() });
    }
}
