//! A directory or a cloud's bucket, through the `object_store` crate.

use std::error::Error;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};

use super::directory::Directory;
use super::location::{Cloud, Location};
use super::{Store, StoreError};

const DELETES_AT_ONCE: usize = 1000;

const AZURE_CONNECTION: &str = "AZURE_STORAGE_CONNECTION_STRING";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A missing directory is made. The writer has retries of its own.
    Write,
    Read,
}

struct Objects {
    location: Location,
    backend: Backend,
}

enum Backend {
    Directory(Directory),
    Bucket(Arc<dyn ObjectStore>),
}

impl Location {
    /// Reads the cloud's variables. It sends nothing yet.
    pub(crate) fn open(&self, purpose: Purpose) -> Result<Arc<dyn Store>, StoreError> {
        let backend = match self {
            Self::Directory(root) => Backend::Directory(Directory::new(root.clone(), purpose)),
            Self::Bucket { cloud, bucket, prefix } => {
                let client =
                    client(*cloud, bucket, purpose).map_err(|it| explain(self, "use", &it))?;
                Backend::Bucket(Arc::new(PrefixStore::new(client, prefix.clone())))
            }
        };
        Ok(Arc::new(Objects { location: self.clone(), backend }))
    }
}

fn client(
    cloud: Cloud,
    bucket: &str,
    purpose: Purpose,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    let max_retries = if purpose == Purpose::Write { 1 } else { 4 };
    let retry =
        RetryConfig { max_retries, retry_timeout: Duration::from_secs(20), ..Default::default() };
    // Only an endpoint that the operator has written with http:// is reached that way.
    let plain = ClientConfigKey::AllowHttp;
    Ok(match cloud {
        Cloud::S3 => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            Arc::new(builder.with_allow_http(true).build()?)
        }
        Cloud::Google => {
            let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket);
            let plain = object_store::gcp::GoogleConfigKey::Client(plain);
            Arc::new(builder.with_retry(retry).with_config(plain, "true").build()?)
        }
        Cloud::Azure => {
            let builder = azure_from_environment().with_container_name(bucket).with_retry(retry);
            Arc::new(builder.with_allow_http(true).build()?)
        }
    })
}

/// The crate has names of its own for the variables that Azure's tools read.
fn azure_from_environment() -> MicrosoftAzureBuilder {
    use object_store::azure::AzureConfigKey::{AccessKey, AccountName, Endpoint, SasKey};
    let connection = std::env::var(AZURE_CONNECTION).unwrap_or_default();
    let fields = connection.split(';').filter_map(|field| field.trim().split_once('='));
    let fields = fields.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let variables = ["AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY"].into_iter();
    let variables = variables.filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    variables.chain(fields).fold(MicrosoftAzureBuilder::from_env(), |builder, (name, value)| {
        match name.as_str() {
            "AZURE_STORAGE_ACCOUNT" | "AccountName" => builder.with_config(AccountName, value),
            "AZURE_STORAGE_KEY" | "AccountKey" => builder.with_config(AccessKey, value),
            "SharedAccessSignature" => builder.with_config(SasKey, value),
            "BlobEndpoint" => builder.with_config(Endpoint, value),
            _ => builder,
        }
    })
}

impl Objects {
    /// `folder` is the one at the top that is about to be written to.
    async fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send>(
        &self,
        action: &str,
        folder: Option<&str>,
        call: impl FnOnce(Arc<dyn ObjectStore>) -> F + Send + 'static,
    ) -> Result<T, StoreError> {
        let outcome = match &self.backend {
            Backend::Bucket(bucket) => call(bucket.clone()).await,
            Backend::Directory(directory) => (directory.run(folder, call).await)
                .map_err(|error| StoreError(format!("cannot use {}: {error}", self.location)))?,
        };
        outcome.map_err(|error| explain(&self.location, action, &error))
    }
}

fn explain(location: &Location, action: &str, error: &object_store::Error) -> StoreError {
    let advice = advice(location, &error.to_string()).map(|it| format!(". {it}"));
    StoreError(format!(
        "cannot {action} {location}: {}{}",
        describe(error),
        advice.unwrap_or_default()
    ))
}

/// The address that was called and the deepest cause. It leaves out a URL's query and a reply's
/// details, which may repeat tokens of the request.
fn describe(error: &object_store::Error) -> String {
    let deepest = std::iter::successors(Some(error as &dyn Error), |&it| it.source()).last();
    let (whole, deepest) = (error.to_string(), deepest.unwrap_or(error).to_string());
    let element = |name| deepest.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
    let called =
        whole.split_whitespace().find(|word| word.starts_with("http") && word.contains("://"));
    let before_reply = deepest.split('<').next().unwrap_or_default();
    let cause = before_reply.rsplit("non-2xx status code: ").next();
    let pieces = [
        called.filter(|it| !cause.is_some_and(|cause| cause.contains(it))),
        cause,
        element("Code"),
        element("Message"),
    ];
    let without_queries = |piece: &str| {
        let words = piece.split_whitespace().filter_map(|word| word.split('?').next());
        words.collect::<Vec<_>>().join(" ").trim_end_matches(['.', ':', ' ']).to_owned()
    };
    let text = pieces.into_iter().flatten().map(without_queries).collect::<Vec<_>>().join(": ");
    text.chars().take(1000).collect()
}

fn advice(location: &Location, cause: &str) -> Option<String> {
    let Location::Bucket { cloud, .. } = location else { return None };
    let (credentials, endpoint) = match cloud {
        Cloud::S3 => {
            ("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL and AWS_REGION")
        }
        Cloud::Google => ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_BASE_URL"),
        Cloud::Azure => ("AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_KEY", "AZURE_STORAGE_ENDPOINT"),
    };
    let says = |signs: &[&str]| signs.iter().any(|sign| cause.contains(sign));
    Some(if says(&["401 Unauthorized", "403 Forbidden"]) {
        format!("The store refuses the credentials; check {credentials}, and what they may do")
    } else if says(&["404 Not Found"]) {
        "The bucket does not exist; create it, or correct --backup-url".into()
    } else if says(&["/api/token", "/computeMetadata/", "/metadata/identity/", "must be specified"])
    {
        format!("No credentials were found; set {credentials}")
    } else {
        format!("Check that the store is up, and {endpoint}")
    })
}

#[async_trait]
impl Store for Objects {
    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), StoreError> {
        let (top, path) = (path.split_once('/').map(|(top, _)| top), Path::from(path));
        self.call("write to", top, async move |store| {
            store.put(&path, bytes.into()).await.map(drop)
        })
        .await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>, StoreError> {
        let path = Path::from(path);
        let get = async move |store: Arc<dyn ObjectStore>| match store.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found?.bytes().await.map(Some),
        };
        self.call("read from", None, get).await
    }

    async fn list(&self, folder: &str, after: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let (folder, after) = (Path::from(folder), (!after.is_empty()).then(|| Path::from(after)));
        let list = move |store: Arc<dyn ObjectStore>| {
            let objects = match after {
                None => store.list(Some(&folder)),
                Some(after) => store.list_with_offset(Some(&folder), &after),
            };
            objects.map_ok(|it| (it.location.into(), it.size)).try_collect()
        };
        self.call("list", None, list).await
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let folder = Path::from(folder);
        let found = self
            .call("list", None, async move |store| store.list_with_delimiter(Some(&folder)).await);
        Ok(found
            .await?
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .map(String::from)
            .collect())
    }

    async fn delete(&self, paths: Vec<String>) -> Result<(), StoreError> {
        for batch in paths.chunks(DELETES_AT_ONCE) {
            let batch: Vec<_> = batch.iter().map(|path| Ok(Path::from(path.as_str()))).collect();
            let delete = move |store: Arc<dyn ObjectStore>| {
                let outcomes = store.delete_stream(stream::iter(batch).boxed());
                let is_no_fault = |it: &Result<_, _>| {
                    matches!(it, Ok(_) | Err(object_store::Error::NotFound { .. }))
                };
                outcomes.filter(move |it| ready(!is_no_fault(it))).try_for_each(|_| ready(Ok(())))
            };
            self.call("delete from", None, delete).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_keeps_the_cause_and_drops_what_may_be_secret() {
        let source = "403 Forbidden for http://127.0.0.1/b?sig=SECRET : <?xml?><Error>\
            <Code>SignatureDoesNotMatch</Code><Message>It differs.</Message>\
            <CanonicalRequest>x-amz-security-token:SECRET</CanonicalRequest></Error>";
        assert_eq!(
            describe(&object_store::Error::Generic { store: "S3", source: source.into() }),
            "403 Forbidden for http://127.0.0.1/b: SignatureDoesNotMatch: It differs"
        );
    }
}
