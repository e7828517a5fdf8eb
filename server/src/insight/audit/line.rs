//! A line of the file. Users' text in it has been through `text::show`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{Event, Verdict};
use super::touch::{Action, Touch};
use crate::insight::text::{bytes_of, show};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Line {
    pub time: String,
    pub member: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_address: Option<String>,
    pub operation: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
    /// Counts the lines of an operation that has too many keys for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    pub result: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Key {
    pub action: Action,
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub range_end: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<usize>,
}

impl Line {
    /// Without its keys.
    pub(super) fn of(event: &Event, member: &str) -> Self {
        let shown = |text: Option<&str>| text.map(|text| show(text.as_bytes()));
        let origin = event.origin.clone().unwrap_or_default();
        Self {
            time: format!("{:.6}", event.time),
            member: member.into(),
            user: shown(event.user.as_deref()),
            certificate: shown(origin.certificate.as_deref()),
            address: shown(origin.address.as_deref()),
            proxy: origin.proxy,
            claimed_address: shown(origin.claimed_address.as_deref()),
            operation: event.operation.into(),
            keys: Vec::new(),
            part: None,
            details: event.details.iter().map(|(name, it)| ((*name).into(), it.clone())).collect(),
            revision: event.result.as_ref().ok().copied().filter(|revision| *revision > 0),
            result: event.verdict(),
            error: shown(event.result.as_ref().err().map(|error| &*error.message)),
        }
    }

    /// The user, or else the name in the certificate.
    pub(crate) fn who(&self) -> Option<&str> {
        self.user.as_deref().or(self.certificate.as_deref())
    }
}

impl Key {
    pub(super) fn of(touch: &Touch) -> Self {
        Self {
            action: touch.action,
            key: show(&touch.key),
            range_end: show(&touch.range_end),
            cut: touch.is_cut,
            lease: (touch.lease != 0).then(|| format!("{:x}", touch.lease)),
            deleted: touch.deleted,
        }
    }

    pub(super) fn may_have_changed(&self, key: &[u8]) -> bool {
        let covers = || {
            let touch = Touch::new(self.action, &bytes_of(&self.key)?, &bytes_of(&self.range_end)?);
            Some(Touch { is_cut: self.cut, ..touch }.covers(key))
        };
        matches!(self.action, Action::Put | Action::Delete)
            && self.deleted != Some(0)
            && covers() == Some(true)
    }
}
