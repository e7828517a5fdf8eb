use std::net::IpAddr;

#[derive(Clone)]
pub(crate) struct Resolver;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot resolve {name}: {answer}")]
pub(crate) struct ResolveError {
    pub name: String,
    pub answer: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SrvTarget {
    /// Without the final dot.
    pub host: String,
    pub port: u16,
}

impl Resolver {
    pub(crate) fn system() -> Self {
        Self
    }

    /// Never empty. An address resolves to itself.
    pub(crate) async fn lookup_ip(&self, _host: &str) -> Result<Vec<IpAddr>, ResolveError> {
        todo!()
    }

    pub(crate) async fn lookup_srv(&self, _name: &str) -> Result<Vec<SrvTarget>, ResolveError> {
        todo!()
    }

    pub(crate) async fn reverse(&self, _ip: IpAddr) -> Result<Vec<String>, ResolveError> {
        todo!()
    }
}
