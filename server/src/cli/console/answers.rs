//! Each question of the page. `console/assets/answers.d.ts` describes the answers.

use std::time::Instant;

use bytes::Bytes;
use quorate_proto::{RpcError, error};
use serde_json::{Value, json};

use super::reader::Reader;
use super::spelling::Names;
use super::undo_command::Connection;
use super::{history, insights, keys};
use crate::cli::audit::Changers;
use crate::cli::status::Status;
use crate::cli::top::Sample;
use crate::console::{Answer, Answers, Failure, Query};
use crate::insight::text::show;
use crate::net::Url;

const TOP_ROWS: usize = 10;
const AUDIT_LINES: u32 = 50;

pub(super) struct ClusterAnswers {
    reader: Reader,
    names: Names,
    connection: Connection,
}

impl Answers for ClusterAnswers {
    async fn answer(&self, question: &str, query: Query<'_>) -> Result<Answer, Failure> {
        let Self { reader, names, connection } = self;
        let bytes = |name| names.key(&query.text(name));
        let key = || match bytes("key")? {
            key if key.is_empty() => Err(Failure::BadQuestion("a key cannot be empty".into())),
            key => Ok::<Bytes, _>(key),
        };
        Ok(Answer::Json(match question {
            "status" => self.status().await,
            "charts" => insights::charts(&*reader.cluster().await?).await,
            "backups" => insights::backups(&*reader.survey().await?).await?,
            "top" => match Sample::of(&*reader.cluster().await?, TOP_ROWS).await {
                Ok(sample) => json!(sample),
                Err(why) => json!({ "missing": why }),
            },
            "space" => {
                let may_read_values = query.text("read") == "values";
                insights::space(reader, names, bytes("under")?, may_read_values).await?
            }
            "keys" => keys::page(reader, names, bytes("prefix")?, bytes("from")?).await?,
            "key" => {
                let key = key()?;
                let mut page =
                    json!(history::of(reader, key.clone(), query.number("before")?).await?);
                page["wholeKey"] = show(&key).into();
                page["undo"] = json!(connection.undo(&key, self.spare_endpoint().await?.as_ref()));
                page
            }
            "changers" => json!(Changers::of(&*reader.survey().await?, key()?, AUDIT_LINES).await),
            "lease" => {
                let id = u64::from_str_radix(&query.text("id"), 16)
                    .map_err(|_| Failure::BadQuestion("a lease's ID is hexadecimal".into()))?;
                keys::lease(reader, id.cast_signed()).await?
            }
            "value" => {
                let value = keys::value(reader, key()?, query.number("revision")?).await?;
                let absent =
                    || Failure::BadQuestion("the key has no value at that revision".into());
                return value.map(Answer::Bytes).ok_or_else(absent);
            }
            _ => return Err(Failure::UnknownQuestion),
        }))
    }
}

impl ClusterAnswers {
    pub(super) fn new(reader: Reader) -> Self {
        let connection = Connection::of(&reader.operator.values);
        Self { reader, names: Names::default(), connection }
    }

    /// A voter that answers, unless `--endpoints` already names one.
    async fn spare_endpoint(&self) -> Result<Option<Url>, RpcError> {
        let cluster = self.reader.cluster().await?;
        let voters = cluster.running().filter(|(member, _)| !member.listed.is_learner);
        let mut urls = voters.map(|(_, running)| running.url());
        let is_named = urls.clone().any(|url| self.reader.operator.remote.endpoints.contains(url));
        Ok(urls.next().filter(|_| !is_named).cloned())
    }

    /// If no member answers, it lists none, and its problems say why.
    async fn status(&self) -> Value {
        let (operator, began) = (&self.reader.operator, Instant::now());
        let survey = operator.survey().await;
        let status = Status::of(operator, &survey, began).await;
        _ = self.reader.keep(survey);
        json!(status)
    }
}

impl From<RpcError> for Failure {
    fn from(failure: RpcError) -> Self {
        let advice = [
            (
                error::PERMISSION_DENIED,
                "this user may not read these keys; type a prefix that it may read, or start the \
                 console with another --user",
            ),
            (error::USER_EMPTY, "auth is on; start the console with --user"),
            (error::COMPACTED, "that revision has just been compacted; reload the page"),
        ];
        let known = advice.iter().find(|(known, _)| *known == failure);
        Self::Cluster(known.map_or_else(|| failure.to_string(), |(_, advice)| (*advice).into()))
    }
}
