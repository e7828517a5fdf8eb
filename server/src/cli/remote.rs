//! Reaching a cluster as a client, with etcdctl's flags.

use http::HeaderMap;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::{AuthenticateRequest, AuthenticateResponse};

use crate::config::{ConfigError, Flag, Group, Kind, Values};
use crate::net::{
    BoxError, CallError, ClientTls, Dialer, GrpcClient, Resolver, TlsSettings, TlsSide, Url,
};

#[rustfmt::skip]
pub(super) const SECURITY: Group = Group {
    title: "Security",
    flags: &[
        Flag::new("cacert", Kind::Path, "", "The CAs to verify the server with, instead of the system's."),
        Flag::new("cert", Kind::Path, "", "The certificate to present."),
        Flag::new("key", Kind::Path, "", "That certificate's key."),
        Flag::new("insecure-skip-tls-verify", Kind::Bool, "", "Accept any server certificate."),
        Flag::new("insecure-transport", Kind::Bool, "true", "If false, an endpoint without a scheme uses TLS."),
        Flag::new("user", Kind::Secret, "", "The user to log in as, or user:password."),
        Flag::new("password", Kind::Secret, "", "That user's password."),
        Flag::new("auth-jwt-token", Kind::Secret, "", "A token to use instead of logging in."),
    ],
};

/// From `--endpoints`, `--dial-timeout` and the `SECURITY` flags.
pub(super) fn endpoints(values: &Values) -> Result<(Dialer, Vec<Url>), BoxError> {
    let tls = TlsSettings {
        side: TlsSide::Tool,
        trusted_ca_file: values.path("cacert"),
        cert_file: values.path("cert"),
        key_file: values.path("key"),
        insecure_skip_verify: values.bool("insecure-skip-tls-verify"),
        ..TlsSettings::default()
    };
    let wants_tls = tls != TlsSettings { side: tls.side, ..TlsSettings::default() }
        || !values.bool("insecure-transport");
    let parse = |endpoint: &String| {
        let scheme = match (endpoint.contains("://"), wants_tls) {
            (true, _) => "",
            (false, true) => "https://",
            (false, false) => "http://",
        };
        let url = format!("{scheme}{endpoint}").parse::<Url>();
        url.map_err(|error| ConfigError::Usage(format!("{}: {error}", values.origin("endpoints"))))
    };
    let urls = values.list("endpoints").iter().map(parse).collect::<Result<_, _>>()?;
    let mut dialer = Dialer::new(Resolver::system(), ClientTls::load(&tls)?);
    if let Some(limit) = values.optional_duration("dial-timeout") {
        dialer = dialer.with_timeout(limit);
    }
    Ok((dialer, urls))
}

/// The metadata that identifies the caller.
pub(super) async fn log_in(client: &GrpcClient, values: &Values) -> Result<HeaderMap, BoxError> {
    let token = match (values.optional_text("auth-jwt-token"), values.optional_text("user")) {
        (Some(token), _) => token,
        (None, None) => return Ok(HeaderMap::new()),
        (None, Some(user)) => {
            let (name, password) = match (values.optional_text("password"), user.split_once(':')) {
                (Some(password), _) => (user, password),
                (None, Some((name, password))) => (name.into(), password.into()),
                (None, None) => return Err("--user needs --password or ETCDCTL_PASSWORD".into()),
            };
            let request = AuthenticateRequest { name, password }.encode_to_vec().into();
            match client.unary(Method::Authenticate, HeaderMap::new(), request).await {
                Err(CallError::Status(error))
                    if error == quorate_proto::error::AUTH_NOT_ENABLED =>
                {
                    return Ok(HeaderMap::new());
                }
                reply => AuthenticateResponse::decode(reply?)?.token,
            }
        }
    };
    Ok(HeaderMap::from_iter([(http::HeaderName::from_static("token"), token.parse()?)]))
}
