//! The extensions that bear on a path.

use std::collections::HashSet;

use x509_parser::asn1_rs::Oid;

use super::constraints::Constraints;
use super::der::{BIT_STRING, Der, INTEGER, OCTET_STRING, SEQUENCE, field, group};
use super::general_name::{Name, URI};
use super::policy::Policies;

const SUBJECT_KEY_ID: &[u8] = &[0x55, 29, 14];
const KEY_USAGE: &[u8] = &[0x55, 29, 15];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 29, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 29, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 29, 30];
const DISTRIBUTION_POINTS: &[u8] = &[0x55, 29, 31];
const POLICIES: &[u8] = &[0x55, 29, 32];
const POLICY_MAPPINGS: &[u8] = &[0x55, 29, 33];
const AUTHORITY_KEY_ID: &[u8] = &[0x55, 29, 35];
const POLICY_CONSTRAINTS: &[u8] = &[0x55, 29, 36];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 29, 37];
const INHIBIT_ANY_POLICY: &[u8] = &[0x55, 29, 54];
const AUTHORITY_ACCESS: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 1, 1];

const ANY_USAGE: &[u8] = &[0x55, 29, 37, 0];
const SERVER_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];
const CLIENT_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 2];
const KEY_CERT_SIGN: u8 = 0x04;

#[derive(Default)]
pub(super) struct Extensions<'a> {
    pub is_authority: bool,
    pub signs_certificates: bool,
    pub path_length: Option<usize>,
    pub is_for_clients: bool,
    pub is_for_servers: bool,
    pub names: Vec<Name<'a>>,
    pub constraints: Option<Constraints<'a>>,
    pub policies: Policies<'a>,
    /// Something that is marked critical, and that we would not enforce.
    pub unsupported: Option<String>,
}

impl<'a> Extensions<'a> {
    pub(super) fn read(list: Der<'a>) -> Result<Self, String> {
        let mut all = Self {
            signs_certificates: true,
            is_for_clients: true,
            is_for_servers: true,
            ..Self::default()
        };
        let entries = list.list(|rest| {
            let mut entry = rest.take(SEQUENCE)?;
            Some((entry.oid()?, entry.flag()?, entry.take(OCTET_STRING)?))
        });
        let mut seen = HashSet::new();
        for (id, is_critical, value) in entries.ok_or("its list of extensions is invalid")? {
            if !seen.insert(id) {
                return Err(format!("it has {} twice", title(id)));
            }
            all.add(id, is_critical, value).ok_or_else(|| format!("{} is invalid", title(id)))?;
        }
        Ok(all)
    }

    fn add(&mut self, id: &[u8], is_critical: bool, mut value: Der<'a>) -> Option<()> {
        let mut unsupported = None;
        match id {
            SUBJECT_KEY_ID | AUTHORITY_KEY_ID | AUTHORITY_ACCESS if is_critical => return None,
            KEY_USAGE => {
                let [padding @ 0..8, bits @ ..] = value.take(BIT_STRING)?.0 else { return None };
                let spare = bits.last().map_or(0, |last| last.trailing_zeros());
                (spare >= u32::from(*padding)).then_some(())?;
                let is_unset = bits.iter().zip([0xff, 0x80]).all(|(byte, known)| byte & known == 0);
                self.signs_certificates = is_unset || bits[0] & KEY_CERT_SIGN != 0;
            }
            BASIC_CONSTRAINTS => {
                let mut fields = value.take(SEQUENCE)?;
                self.is_authority = fields.flag()?;
                if let Some(most) = fields.optional(INTEGER)? {
                    self.path_length = Some(most.integer()?.try_into().ok()?);
                }
            }
            EXTENDED_KEY_USAGE => {
                let usages = value.take(SEQUENCE)?.list(Der::oid)?;
                let is_open = usages.is_empty() || usages.contains(&ANY_USAGE);
                self.is_for_clients = is_open || usages.contains(&CLIENT_AUTH);
                self.is_for_servers = is_open || usages.contains(&SERVER_AUTH);
            }
            ALTERNATIVE_NAMES => {
                self.names =
                    value.take(SEQUENCE)?.list(Name::read)?.into_iter().flatten().collect();
                if self.names.is_empty() {
                    unsupported = Some("a list of alternative names in other forms only".into());
                }
            }
            NAME_CONSTRAINTS => {
                if self.constraints.insert(Constraints::read(value)?).has_other_forms {
                    unsupported = Some("a constraint on directory names or other forms".into());
                }
            }
            POLICIES => {
                for mut policy in value.take(SEQUENCE)?.sequences()? {
                    self.policies.asserted.insert(policy.oid()?).then_some(())?;
                }
            }
            POLICY_MAPPINGS => {
                for mut pair in value.take(SEQUENCE)?.sequences()? {
                    self.policies.mappings.entry(pair.oid()?).or_default().push(pair.oid()?);
                }
            }
            POLICY_CONSTRAINTS => {
                let mut fields = value.take(SEQUENCE)?;
                self.policies.require_after = count(fields.optional(field(0))?)?;
                self.policies.inhibit_mapping_after = count(fields.optional(field(1))?)?;
            }
            INHIBIT_ANY_POLICY => {
                self.policies.inhibit_any_after = count(Some(value.take(INTEGER)?))?
            }
            // We have no use for the rest, but an etcd peer refuses them if they are malformed.
            SUBJECT_KEY_ID => _ = value.take(OCTET_STRING)?,
            AUTHORITY_KEY_ID => _ = value.take(SEQUENCE)?.optional(field(0))?,
            AUTHORITY_ACCESS => {
                for mut access in value.take(SEQUENCE)?.sequences()? {
                    access.oid().and(access.optional(URI))?;
                }
            }
            DISTRIBUTION_POINTS => {
                for mut point in value.take(SEQUENCE)?.sequences()? {
                    if let Some(mut name) = point.optional(group(0))? {
                        name.take(group(0))?.optional(URI)?;
                    }
                }
            }
            _ => unsupported = Some(title(id)),
        }
        if is_critical && unsupported.is_some() {
            self.unsupported = unsupported;
        }
        Some(())
    }
}

/// A count that is left out or negative sets no limit.
fn count(contents: Option<Der>) -> Option<Option<u32>> {
    contents.map_or(Some(None), |it| Some(it.integer()?.try_into().ok()))
}

fn title(id: &[u8]) -> String {
    let name = match id {
        SUBJECT_KEY_ID => "subject key identifier",
        KEY_USAGE => "key usage",
        ALTERNATIVE_NAMES => "subject alternative name",
        BASIC_CONSTRAINTS => "basic constraints",
        NAME_CONSTRAINTS => "name constraints",
        DISTRIBUTION_POINTS => "CRL distribution points",
        POLICIES => "certificate policies",
        POLICY_MAPPINGS => "policy mappings",
        AUTHORITY_KEY_ID => "authority key identifier",
        POLICY_CONSTRAINTS => "policy constraints",
        EXTENDED_KEY_USAGE => "extended key usage",
        INHIBIT_ANY_POLICY => "inhibit any policy",
        AUTHORITY_ACCESS => "authority information access",
        _ => return format!("the extension {:.100}", Oid::new(id.into()).to_id_string()),
    };
    format!("the {name} extension")
}
