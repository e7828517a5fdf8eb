//! Whether a certificate's signed fields are well formed.

use x509_parser::prelude::X509Version;

use super::der::{
    BIT_STRING, Der, GENERALIZED_TIME, INTEGER, SEQUENCE, SET, UTC_TIME, field, group,
};
use crate::net::tls::certificate::Certificate;
use crate::net::tls::subject;

/// Checks every field but the extensions, and returns the list of those.
pub(super) fn check<'a>(certificate: &Certificate<'a>) -> Result<Der<'a>, String> {
    if certificate.version().0 > X509Version::V3.0 {
        return Err("its version is above 3".into());
    }
    if certificate.raw_serial().first().is_some_and(|byte| byte & 0x80 != 0) {
        return Err("its serial number is negative".into());
    }
    if certificate.signature_algorithm != certificate.tbs_certificate.signature {
        return Err("it names two signature algorithms".into());
    }
    subject::check(certificate.subject()).map_err(|fault| format!("its subject {fault}"))?;
    subject::check(certificate.issuer()).map_err(|fault| format!("its issuer {fault}"))?;
    let extensions = walk(Der(certificate.as_raw())).ok_or("its fields are not in DER")?;
    Ok(if certificate.version() == X509Version::V3 { extensions } else { Der::default() })
}

fn walk(mut whole: Der<'_>) -> Option<Der<'_>> {
    let mut parts = whole.take(SEQUENCE)?;
    let (mut fields, _algorithm) = (parts.take(SEQUENCE)?, parts.take(SEQUENCE)?.oid()?);
    let _signature_in_whole_bytes = parts.take(BIT_STRING)?.0.strip_prefix(&[0])?;
    if let Some(mut version) = fields.optional(group(0))? {
        version.take(INTEGER)?.integer()?;
    }
    let _serial = fields.take(INTEGER)?.integer()?;
    let _algorithm = fields.take(SEQUENCE)?.oid()?;
    name(&mut fields)?;
    let times = fields.take(SEQUENCE)?.list(Der::any)?;
    times.iter().all(|(tag, _)| [UTC_TIME, GENERALIZED_TIME].contains(tag)).then_some(())?;
    name(&mut fields)?;
    let _key_algorithm = fields.take(SEQUENCE)?.take(SEQUENCE)?.oid()?;
    let _unique_ids = (fields.optional(field(1))?, fields.optional(field(2))?);
    fields.optional(group(3))?.map_or(Some(Der::default()), |mut it| it.take(SEQUENCE))
}

fn name(fields: &mut Der) -> Option<()> {
    for set in fields.take(SEQUENCE)?.list(|rest| rest.take(SET))? {
        for mut attribute in set.sequences()? {
            attribute.oid().and(attribute.any())?;
        }
    }
    Some(())
}
