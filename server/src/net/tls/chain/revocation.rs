//! The serial numbers in a revocation list.

use super::der::{Der, GENERALIZED_TIME, INTEGER, SEQUENCE, UTC_TIME, group};

/// Takes one list from the start of `der`. It reads only as much as it takes to find every entry.
pub(in crate::net::tls) fn revoked_serials<'a>(der: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let mut all = Der(der);
    let mut fields = all.take(SEQUENCE)?.take(SEQUENCE)?;
    let _version = fields.optional(INTEGER)?;
    let _algorithm_and_issuer = (fields.take(SEQUENCE)?, fields.take(SEQUENCE)?);
    let _issued = fields.any().filter(|(tag, _)| [UTC_TIME, GENERALIZED_TIME].contains(tag))?;
    let _next_due = (fields.optional(UTC_TIME)?, fields.optional(GENERALIZED_TIME)?);
    let entries = fields.optional(SEQUENCE)?.unwrap_or_default();
    let _extensions = fields.optional(group(0))?;
    fields.0.is_empty().then_some(())?;
    *der = all.0;
    entries.list(|rest| Some(rest.take(SEQUENCE)?.take(INTEGER)?.0))
}
