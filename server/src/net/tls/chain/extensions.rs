//! The extensions that bear on a path.
//!
//! x509-parser passes over name constraints that it cannot read, which would lift them. So those,
//! and the names that they apply to, are read here from their elements.

use std::collections::HashSet;

use x509_parser::asn1_rs::{Any, Class, FromDer, Oid, Tag};
use x509_parser::prelude::{
    ParsedExtension as Parsed, X509Certificate, X509Extension, X509Version,
};

use super::constraints::Constraints;
use super::general_name::Name;
use super::policy::Policies;

#[derive(Default)]
pub(super) struct Extensions<'a> {
    pub is_authority: bool,
    pub signs_certificates: bool,
    pub path_length: Option<usize>,
    pub is_for_clients: bool,
    pub is_for_servers: bool,
    pub names: Vec<Name<'a>>,
    pub constraints: Option<Constraints<'a>>,
    pub policies: Policies,
    /// Something that is marked critical, and that we would not enforce.
    pub unsupported: Option<String>,
}

impl<'a> Extensions<'a> {
    pub(super) fn of(certificate: &X509Certificate<'a>) -> Result<Self, String> {
        let mut all = Self {
            signs_certificates: true,
            is_for_clients: true,
            is_for_servers: true,
            ..Self::default()
        };
        let mut seen = HashSet::new();
        let has_any = certificate.version() == X509Version::V3;
        for extension in certificate.extensions().iter().filter(|_| has_any) {
            let id = extension.oid.to_id_string();
            all.add(&id, extension).ok_or_else(|| match title(&id) {
                Some(title) => format!("its {title} extension is invalid"),
                None => format!("its extension {id} is invalid"),
            })?;
            if let Some(id) = seen.replace(id) {
                return Err(format!("it has the extension {id} twice"));
            }
        }
        Ok(all)
    }

    fn add(&mut self, id: &str, extension: &X509Extension<'a>) -> Option<()> {
        let mut unsupported = None;
        match (id, extension.parsed_extension()) {
            (KEY_USAGE, Parsed::KeyUsage(usage)) => {
                self.signs_certificates = usage.flags & 0x1ff == 0 || usage.key_cert_sign();
            }
            (BASIC_CONSTRAINTS, Parsed::BasicConstraints(basic)) => {
                self.is_authority = basic.ca;
                self.path_length = basic.path_len_constraint.map(|most| most as usize);
            }
            (EXTENDED_KEY_USAGE, Parsed::ExtendedKeyUsage(usage)) => {
                let is_open = usage.any || sequence(extension.value)?.is_empty();
                self.is_for_clients = is_open || usage.client_auth;
                self.is_for_servers = is_open || usage.server_auth;
            }
            (ALTERNATIVE_NAMES, _) => {
                for element in sequence(extension.value)? {
                    self.names.extend(Name::read(&element).ok()?);
                }
                if self.names.is_empty() {
                    unsupported = Some("a list of alternative names in other forms only".into());
                }
            }
            (NAME_CONSTRAINTS, _) => {
                if self.constraints.insert(Constraints::read(extension.value)?).has_other_forms {
                    unsupported = Some("a constraint on directory names or other forms".into());
                }
            }
            (POLICIES, _) => {
                for policy in sequence(extension.value)? {
                    let (_, id) = Oid::from_der(policy.data).ok()?;
                    self.policies.asserted.insert(id.to_owned()).then_some(())?;
                }
            }
            (POLICY_MAPPINGS, Parsed::PolicyMappings(list)) => {
                for pair in &list.mappings {
                    let to = self.policies.mappings.entry(pair.issuer_domain_policy.to_owned());
                    to.or_default().push(pair.subject_domain_policy.to_owned());
                }
            }
            (POLICY_CONSTRAINTS, Parsed::PolicyConstraints(counts)) => {
                self.policies.require_after = counts.require_explicit_policy;
                self.policies.inhibit_mapping_after = counts.inhibit_policy_mapping;
            }
            (INHIBIT_ANY_POLICY, Parsed::InhibitAnyPolicy(count)) => {
                self.policies.inhibit_any_after = Some(count.skip_certs);
            }
            (DISTRIBUTION_POINTS, _) => drop(sequence(extension.value)?),
            (SUBJECT_KEY_ID, Parsed::SubjectKeyIdentifier(_)) if !extension.critical => {}
            (AUTHORITY_KEY_ID | AUTHORITY_ACCESS, _) if !extension.critical => {
                sequence(extension.value)?;
            }
            _ if title(id).is_some() => return None,
            _ => unsupported = Some(format!("the extension {id}")),
        }
        if extension.critical && unsupported.is_some() {
            self.unsupported = unsupported;
        }
        Some(())
    }
}

const SUBJECT_KEY_ID: &str = "2.5.29.14";
const KEY_USAGE: &str = "2.5.29.15";
const ALTERNATIVE_NAMES: &str = "2.5.29.17";
const BASIC_CONSTRAINTS: &str = "2.5.29.19";
const NAME_CONSTRAINTS: &str = "2.5.29.30";
const DISTRIBUTION_POINTS: &str = "2.5.29.31";
const POLICIES: &str = "2.5.29.32";
const POLICY_MAPPINGS: &str = "2.5.29.33";
const AUTHORITY_KEY_ID: &str = "2.5.29.35";
const POLICY_CONSTRAINTS: &str = "2.5.29.36";
const EXTENDED_KEY_USAGE: &str = "2.5.29.37";
const INHIBIT_ANY_POLICY: &str = "2.5.29.54";
const AUTHORITY_ACCESS: &str = "1.3.6.1.5.5.7.1.1";

/// `None` for an extension that we do not know.
fn title(id: &str) -> Option<&'static str> {
    Some(match id {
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
        INHIBIT_ANY_POLICY => "inhibit anyPolicy",
        AUTHORITY_ACCESS => "authority information access",
        _ => return None,
    })
}

/// The elements of the one SEQUENCE that `der` holds.
pub(super) fn sequence(der: &[u8]) -> Option<Vec<Any<'_>>> {
    match &elements(der)?[..] {
        [one] if (one.class(), one.tag()) == (Class::Universal, Tag::Sequence) => {
            elements(one.data)
        }
        _ => None,
    }
}

pub(super) fn elements(mut der: &[u8]) -> Option<Vec<Any<'_>>> {
    let mut all = Vec::new();
    while !der.is_empty() {
        let (rest, element) = Any::from_der(der).ok()?;
        all.push(element);
        der = rest;
    }
    Some(all)
}
