//! Flags, environment and YAML, parsed once into small validated groups.
//!
//! `table` lists the flags. `command_line`, `environment` and `file` fill `Values` from it, and
//! `build` turns those into a `Config`.

mod build;
mod command_line;
mod endpoints;
mod environment;
mod error;
mod file;
mod flag;
mod forwarding;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod go_spelling;
mod groups;
pub(crate) mod limits_file;
mod scalar;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod yaml;
mod yaml_file;

pub(crate) use build::parse_initial_cluster;
pub(crate) use command_line::{Arguments, CommandLine, Request};
pub(crate) use environment::Environment;
pub(crate) use error::{ConfigError, Notice};
pub(crate) use flag::{Command, Flag, Group, Kind, Treatment};
pub(crate) use forwarding::gateway::{self, GatewayConfig};
pub(crate) use forwarding::grpc_proxy::{self, GrpcProxyConfig, ResolverConfig};
pub(crate) use forwarding::{ClientSrv, Endpoints};
pub(crate) use groups::*;
pub(crate) use scalar::parse_duration;
pub(crate) use table::SERVER;
pub(crate) use values::Values;

const ENVIRONMENT_PREFIX: &str = "ETCD";

/// A config file replaces both the flags and the environment. Without one, they are combined.
pub(crate) fn load(
    arguments: Arguments,
    environment: &Environment,
) -> Result<(Config, Vec<Notice>), ConfigError> {
    if let Some(operand) = arguments.operands.first() {
        let is_bool = scalar::parse_bool(operand).is_some();
        let hint =
            if is_bool { format!("; write --flag={operand}, with the `=`") } else { "".into() };
        return Err(ConfigError::Usage(format!("{operand:?} is not a valid flag{hint}")));
    }
    let mut values = arguments.values;
    let named_by_variable = || {
        let path = environment.get(std::ffi::OsStr::new("ETCD_CONFIG_FILE"));
        path.filter(|path| !path.is_empty()).map(Into::into)
    };
    match values.path("config-file").or_else(named_by_variable) {
        Some(path) => {
            let ignored = overridden_by_file(&values, environment);
            values = file::read(&path)?;
            if !ignored.is_empty() {
                values.warn(format!("--config-file replaces other settings; ignoring {ignored}"));
            }
        }
        None => values.read_environment(ENVIRONMENT_PREFIX, environment)?,
    }
    let config = build::config(&mut values)?;
    Ok((config, values.notices))
}

fn overridden_by_file(flags: &Values, environment: &Environment) -> String {
    let flags = flags.given().map(|flag| format!("--{}", flag.name));
    let variables = environment::with_prefix(environment, ENVIRONMENT_PREFIX);
    let names = flags.chain(variables.map(|(name, _)| name.to_owned()));
    let others = names.filter(|name| name != "--config-file" && name != "ETCD_CONFIG_FILE");
    others.collect::<Vec<_>>().join(", ")
}
