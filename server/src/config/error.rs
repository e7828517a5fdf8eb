//! What is wrong, or merely worth saying, about the settings.

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    /// The command line does not parse.
    #[error("{0}")]
    Usage(String),
    /// A value or a combination of values cannot be used.
    #[error("{0}")]
    Invalid(String),
}

/// Returns a `ConfigError::Invalid` with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::config::ConfigError::Invalid(format!($($message)*)))
    };
}
pub(super) use refuse;

/// Held until logging has started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    Info(String),
    Warning(String),
}

impl Notice {
    pub(crate) fn log(&self) {
        match self {
            Self::Info(message) => tracing::info!("{message}"),
            Self::Warning(message) => tracing::warn!("{message}"),
        }
    }
}
