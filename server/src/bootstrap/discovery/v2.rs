//! `--discovery=URL`: a directory of the v2 keys API.

use std::time::Duration;

use http::{Method, Request, StatusCode, header};
use serde::Deserialize;

use super::{Entry, Failure, Roll};
use crate::bootstrap::BootstrapError;
use crate::net::{self, BoxError, ClientTls, Dialer, HttpClient, Resolver, TlsSettings, Url};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(in crate::bootstrap) struct Service {
    dialer: Dialer,
    client: HttpClient,
    url: Url,
    directory: String,
}

#[derive(Deserialize)]
struct Reply {
    node: Node,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    key: String,
    value: String,
    created_index: i64,
    nodes: Vec<Node>,
}

impl Service {
    pub(super) fn new(
        url: &Url,
        directory: &str,
        resolver: &Resolver,
    ) -> Result<Self, BootstrapError> {
        let dialer = Dialer::new(resolver.clone(), ClientTls::load(&TlsSettings::default())?);
        let client = HttpClient::new(dialer.clone());
        Ok(Self { dialer, client, url: url.clone(), directory: directory.into() })
    }

    pub(super) async fn roll(&self) -> Result<Roll, Failure> {
        let size = self.get("/_config/size").await?.value;
        let nodes = self.get("").await?.nodes.into_iter();
        let entries = nodes.filter(|node| !node.key.ends_with("/_config")).map(|node| Entry {
            key: node.key,
            value: node.value,
            created: node.created_index,
        });
        Ok(Roll { size, entries: entries.collect() })
    }

    pub(super) async fn sign_in(&self, id: &str, value: &str) -> Result<(), Failure> {
        let form =
            form_urlencoded::Serializer::new(String::new()).append_pair("value", value).finish();
        match self.call(Method::PUT, &format!("/{id}?prevExist=false"), form).await? {
            // An earlier attempt or start got through, and keeps its place.
            (StatusCode::PRECONDITION_FAILED, _) => Ok(()),
            (status, _) if status.is_success() => Ok(()),
            (status, _) => {
                Err(Failure::Final(format!("{} refuses to sign us in: {status}", self.url)))
            }
        }
    }

    async fn get(&self, key: &str) -> Result<Node, Failure> {
        let (status, body) = self.call(Method::GET, key, String::new()).await?;
        let url = &self.url;
        match serde_json::from_slice::<Reply>(&body) {
            Ok(reply) => Ok(reply.node),
            Err(_) if status == StatusCode::NOT_FOUND => Err(Failure::Final(format!(
                "size key not found: {url} has no _config/size under the path of --discovery"
            ))),
            Err(_) => {
                Err(Failure::Final(format!("{url} ({status}) is not a v2 discovery service")))
            }
        }
    }

    async fn call(
        &self,
        method: Method,
        key: &str,
        form: String,
    ) -> Result<(StatusCode, bytes::Bytes), Failure> {
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(format!("{}{key}", self.directory))
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(net::full(form))?;
            let (head, body) = self.client.request(&self.url, request).await?.into_parts();
            Ok::<_, BoxError>((head.status, net::read_limited(body, MAX_REPLY_BYTES).await?))
        };
        let outcome = tokio::time::timeout(REQUEST_TIMEOUT, exchange).await;
        // Go's HTTPS servers answer plain HTTP with a 400, and others hang up.
        if matches!(outcome, Ok(Err(_) | Ok((StatusCode::BAD_REQUEST, _))))
            && let Some(advice) = net::name_tls_port(&self.dialer, &self.url).await
        {
            return Err(Failure::Final(format!("{advice} in --discovery")));
        }
        match outcome {
            Ok(Ok((status, _)))
                if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS =>
            {
                Err(Failure::Passing(format!("{} answers {status}", self.url)))
            }
            Ok(outcome) => outcome.map_err(|error| Failure::Passing(error.to_string())),
            Err(_) => Err(Failure::Passing(format!("{} does not answer", self.url))),
        }
    }
}
