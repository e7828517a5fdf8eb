//! A directory or a cloud's bucket, through the `object_store` crate.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};

use super::location::{Cloud, Location};
use super::{Store, StoreError};
use crate::disk::os;

const AZURE_CONNECTION: &str = "AZURE_STORAGE_CONNECTION_STRING";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A missing directory is made. The writer has retries of its own.
    Write,
    Read,
}

struct Objects {
    location: Location,
    purpose: Purpose,
    /// `None` for a directory, which is looked up for each call since it may be mounted later.
    bucket: Option<Arc<dyn ObjectStore>>,
}

impl Location {
    /// Reads the cloud's variables. It sends nothing yet.
    pub(crate) fn open(&self, purpose: Purpose) -> Result<Arc<dyn Store>, StoreError> {
        let mut objects = Objects { location: self.clone(), purpose, bucket: None };
        if let Self::Bucket { cloud, bucket, prefix } = self {
            let client = client(*cloud, bucket, purpose).map_err(objects.cannot("use"))?;
            objects.bucket = Some(Arc::new(PrefixStore::new(client, prefix.clone())));
        }
        Ok(Arc::new(objects))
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
    /// `folder` is about to be written to. The crate would make it readable by all.
    async fn backend(&self, folder: &str) -> Result<Arc<dyn ObjectStore>, StoreError> {
        let root = match (&self.bucket, &self.location) {
            (Some(bucket), _) => return Ok(bucket.clone()),
            (None, Location::Directory(root)) => root.clone(),
            (None, Location::Bucket { .. }) => unreachable!("a bucket has its client"),
        };
        let to_make = (self.purpose == Purpose::Write).then(|| root.join(folder));
        let open = move || {
            to_make.iter().try_for_each(|dir| os::volume().create_dir(dir))?;
            std::fs::read_dir(&root)?;
            let files = LocalFileSystem::new_with_prefix(root)?;
            Ok::<_, Box<dyn Error + Send + Sync>>(
                files.with_fsync(true).with_automatic_cleanup(true),
            )
        };
        let opened = tokio::task::spawn_blocking(open).await.unwrap_or_else(|it| Err(it.into()));
        let cannot = |error| StoreError(format!("cannot use {}: {error}", self.location));
        Ok(Arc::new(opened.map_err(cannot)?))
    }

    fn cannot(&self, action: &'static str) -> impl Fn(object_store::Error) -> StoreError + use<> {
        let location = self.location.clone();
        move |error| {
            let cause = describe(&error);
            let advice = advice(&location, &cause).map(|it| format!(". {it}")).unwrap_or_default();
            StoreError(format!("cannot {action} {location}: {cause}{advice}"))
        }
    }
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
        let backend = self.backend(path.split_once('/').map_or("", |(top, _)| top)).await?;
        backend.put(&path.into(), bytes.into()).await.map(drop).map_err(self.cannot("write to"))
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>, StoreError> {
        let backend = self.backend("").await?;
        match async { backend.get(&path.into()).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(self.cannot("read from")),
        }
    }

    async fn list(&self, folder: &str, after: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let (backend, folder) = (self.backend("").await?, Path::from(folder));
        let objects = match after {
            "" => backend.list(Some(&folder)),
            _ => backend.list_with_offset(Some(&folder), &after.into()),
        };
        let found = objects.map_ok(|it| (it.location.into(), it.size)).try_collect().await;
        found.map_err(self.cannot("list"))
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let found = self.backend("").await?.list_with_delimiter(Some(&folder.into())).await;
        let folders = found.map_err(self.cannot("list"))?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(String::from).collect())
    }

    async fn delete(&self, paths: Vec<String>) -> Result<(), StoreError> {
        let paths = stream::iter(paths).map(|path| Ok(path.into())).boxed();
        let mut outcomes = self.backend("").await?.delete_stream(paths);
        while let Some(outcome) = outcomes.next().await {
            if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                outcome.map_err(self.cannot("delete from"))?;
            }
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
