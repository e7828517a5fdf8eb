//! `grpc-proxy start` and `gateway start`. As in etcd, they read no environment variables.

use std::process::ExitCode;

use crate::config::{self, Arguments, Command, ConfigError, Environment, Notice};
use crate::net::BoxError;
use crate::{forwarding, logging, process};

pub(super) use crate::config::gateway::COMMAND as GATEWAY;
pub(super) use crate::config::grpc_proxy::COMMAND as GRPC_PROXY;

pub(super) fn grpc_proxy(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    refuse_operands(&arguments, &GRPC_PROXY)?;
    let (config, notices) = config::grpc_proxy::read(arguments.values)?;
    logging::start(&config.log)?;
    notices.iter().for_each(Notice::log);
    process::run(|| forwarding::grpc_proxy(config)).map(|()| ExitCode::SUCCESS)
}

pub(super) fn gateway(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    refuse_operands(&arguments, &GATEWAY)?;
    let config = config::gateway::read(&arguments.values)?;
    logging::start(&config.log)?;
    process::run(|| forwarding::gateway(config)).map(|()| ExitCode::SUCCESS)
}

fn refuse_operands(arguments: &Arguments, command: &Command) -> Result<(), ConfigError> {
    let Some(operand) = arguments.operands.first() else { return Ok(()) };
    Err(ConfigError::Usage(format!("{} takes only flags, and {operand:?} is none", command.name)))
}
