//! The flags that tell clients apart and limit them, on a member or a proxy.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::error::refuse;
use crate::config::{ConfigError, SharingConfig, Values, limits_file};

pub(in crate::config) fn sharing(values: &Values) -> Result<SharingConfig, ConfigError> {
    let mut trusted_proxies = Vec::new();
    for item in values.list("trusted-proxies") {
        let alone = |_| {
            item.trim_matches(['[', ']']).parse().map(|ip: IpAddr| IpNet::from(ip.to_canonical()))
        };
        let Ok(network) = item.parse().or_else(alone) else {
            refuse!(
                "{}: {item:?} is not an IP address such as 10.0.0.7, or a network such as 10.0.0.0/24",
                values.origin("trusted-proxies")
            )
        };
        trusted_proxies.push(network);
    }
    let load = |path: std::path::PathBuf| limits_file::read(&path).map(|limits| (path, limits));
    let limits_file = values.path("client-limits-file").map(load).transpose()?;
    Ok(SharingConfig { limits_file, trusted_proxies })
}
