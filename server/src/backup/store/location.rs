//! What `--backup-url` names.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use object_store::path::Path;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cloud {
    S3,
    Google,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] =
    [("s3", Cloud::S3), ("gs", Cloud::Google), ("az", Cloud::Azure)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Location {
    Directory(PathBuf),
    Bucket { cloud: Cloud, bucket: String, prefix: Path },
}

impl FromStr for Location {
    /// It does not repeat the URL, which may hold a secret.
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "it must be file:///an/absolute/path, s3://bucket/prefix, \
            gs://bucket/prefix or az://container/prefix. An endpoint goes in a variable, such as \
            AWS_ENDPOINT_URL";
        let (scheme, rest) = url.trim().split_once("://").ok_or(FORMS)?;
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_file = scheme.eq_ignore_ascii_case("file");
        if rest.contains(['?', '#'])
            || (!is_file && rest.contains('@') && host.contains([':', '@']))
        {
            return Err("it takes no credentials or options; those go in the cloud's variables, \
                such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL");
        }
        let path = percent_decode_str(path).decode_utf8().map_err(|_| "its path is not UTF-8")?;
        if is_file {
            let is_local = matches!(host, "" | "localhost") && !path.is_empty();
            let absolute = "a directory needs three slashes and its whole path, as in \
                file:///var/backups/quorate";
            return is_local.then(|| Self::Directory(path.as_ref().into())).ok_or(absolute);
        }
        let known = SCHEMES.iter().find(|(name, _)| scheme.eq_ignore_ascii_case(name));
        let (_, cloud) = *known.ok_or(FORMS)?;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        if host.is_empty() || !host.chars().all(is_plain) {
            return Err("a bucket's name must follow the two slashes. An endpoint goes in a \
                variable, such as AWS_ENDPOINT_URL");
        }
        let prefix = Path::parse(path).map_err(|_| "its prefix has an empty part, `.` or `..`")?;
        Ok(Self::Bucket { cloud, bucket: host.into(), prefix })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => {
                write!(out, "file://{}", path.components().collect::<PathBuf>().display())
            }
            Self::Bucket { cloud, bucket, prefix } => {
                let url = format!("{}://{bucket}/{prefix}", SCHEMES[*cloud as usize].0);
                out.write_str(url.trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_agree_and_no_error_repeats_a_secret() {
        let read = |url: &str| url.parse::<Location>().map(|it| it.to_string());
        for (typed, meant) in [
            ("file:///a/b/", "file:///a/b"),
            (" FILE://localhost/a%20b", "file:///a b"),
            ("s3://bucket", "s3://bucket"),
            ("S3://bucket/a/b/", "s3://bucket/a/b"),
            ("gs://b/team@home", "gs://b/team@home"),
            ("az://c/", "az://c"),
        ] {
            assert_eq!(read(typed).as_deref(), Ok(meant));
        }
        for (typed, hint) in [
            ("/var/backups", "file:///"),
            ("file://backups/a", "three slashes"),
            ("https://store.test/bucket", "AWS_ENDPOINT_URL"),
            ("s3://store.test:9000/bucket", "AWS_ENDPOINT_URL"),
            ("s3://key:sec/ret@bucket", "no credentials"),
            ("s3://bucket?region=x", "no credentials or options"),
            ("s3://bucket/a/../b", "`..`"),
            ("s3:///a", "bucket's name"),
        ] {
            assert!(read(typed).unwrap_err().contains(hint), "{typed}");
        }
    }
}
