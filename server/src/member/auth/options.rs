//! The value of `--auth-token`.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, io};

use tracing::warn;

use super::jwt::{Jwt, Keys};
use super::simple_tokens::SimpleTokens;
use crate::config::{AuthConfig, parse_duration};

const DEFAULT_TTL: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("--auth-token: {0}")]
pub(crate) struct TokenOptionsError(String);

pub(super) enum Tokens {
    /// Nobody can log in; certificates still identify users.
    None,
    Simple(SimpleTokens),
    Jwt(Box<Jwt>),
}

impl Tokens {
    pub(super) fn new(config: &AuthConfig) -> Result<Self, TokenOptionsError> {
        Self::parse(&config.token, config.token_ttl).map_err(TokenOptionsError)
    }

    fn parse(text: &str, simple_ttl: Duration) -> Result<Self, String> {
        let mut parts = text.split(',');
        let kind = parts.next().unwrap_or_default();
        let mut options = BTreeMap::new();
        for part in parts {
            let (name, value) =
                part.split_once('=').ok_or(format!("{part:?} is not of the form name=value"))?;
            if options.insert(name, value).is_some() {
                return Err(format!("{name} is given twice; keep one"));
            }
        }
        let tokens = match kind {
            "" => Self::None,
            "simple" if simple_ttl.is_zero() => Self::Simple(SimpleTokens::new(DEFAULT_TTL)),
            "simple" => Self::Simple(SimpleTokens::new(simple_ttl)),
            "jwt" => Self::Jwt(Box::new(jwt(&mut options)?)),
            _ => return Err(format!("unknown token type {kind:?}; use simple or jwt")),
        };
        for option in options.keys() {
            warn!(option, "ignoring an unknown option of --auth-token");
        }
        Ok(tokens)
    }
}

fn jwt(options: &mut BTreeMap<&str, &str>) -> Result<Jwt, String> {
    let mut take = |name| options.remove(name).filter(|value| !value.is_empty());
    let ttl = take("ttl").map_or(Ok(DEFAULT_TTL), |ttl| {
        parse_duration(ttl).ok_or_else(|| format!("ttl={ttl} is not a duration like 90s or 5m"))
    })?;
    let mut read = |name| {
        let unreadable = |path, error: io::Error| format!("cannot read {name}={path}: {error}");
        take(name).map(|path| fs::read(path).map_err(|error| unreadable(path, error))).transpose()
    };
    let (private, public) = (read("priv-key")?, read("pub-key")?);
    let method = take("sign-method").unwrap_or_default();
    Ok(Jwt::new(Keys::load(method, private.as_deref(), public.as_deref())?, ttl))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_options_name_the_cause() {
        for (text, cause) in [
            ("oauth", "use simple or jwt"),
            ("jwt,ttl", "name=value"),
            ("jwt,ttl=1s,ttl=2s", "ttl is given twice"),
            ("jwt,ttl=soon,sign-method=HS256", "ttl=soon is not a duration"),
            ("jwt", "sign-method must be one of"),
            ("jwt,sign-method=none", "sign-method must be one of"),
            ("jwt,sign-method=HS256", "needs priv-key"),
            ("jwt,sign-method=RS256", "needs priv-key, pub-key or both"),
            ("jwt,sign-method=RS256,pub-key=missing.pem", "cannot read pub-key=missing.pem"),
        ] {
            let error = Tokens::parse(text, DEFAULT_TTL).err().expect(text);
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
