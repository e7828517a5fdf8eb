//! Who is doing what: `status`, `top`, `inspect --endpoints` and the audit log.

mod audit;
mod audit_file;
mod inspect;
mod status;
mod top;

use std::fs;

use quorate_harness::request::{bytes, prefix_end};
use quorate_harness::{Client, Node, command, eventually_ok};
use quorate_proto::authpb::Permission;
use quorate_proto::authpb::permission::Type;
use quorate_proto::etcdserverpb as pb;
use serde_json::Value;

use crate::QUORATE;

const AUDIT_LOG: &str = "--audit-log=audit.log";
const ROOT_PASSWORD: &str = "root-s3cret";
const AS_ROOT: &str = "--user=root:root-s3cret";

#[derive(Debug)]
struct Outcome {
    is_success: bool,
    text: String,
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    #[track_caller]
    fn assert_says(&self, is_success: bool, words: &str) {
        assert!(self.is_success == is_success && self.text.contains(words), "{words}: {self:?}");
    }
}

/// With timeouts that a busy machine cannot reach, unless `arguments` has others.
async fn ask(node: &Node, arguments: &[&str]) -> Outcome {
    let mut command = command(QUORATE);
    command.args([arguments[0], "--dial-timeout=60s", "--command-timeout=100s"]);
    command.args(["--endpoints", &node.client_url]).args(&arguments[1..]);
    let output = tokio::process::Command::from(command).output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    Outcome { is_success: output.status.success(), text }
}

/// The item of a list whose `field` is `name`.
#[track_caller]
fn named<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[field] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn audit_text(node: &Node) -> String {
    fs::read_to_string(node.dir().join("audit.log")).unwrap_or_default()
}

fn audit_lines(node: &Node) -> Vec<Value> {
    let text = audit_text(node);
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits for the first line of that operation with that result.
async fn audit_line(node: &Node, operation: &str, result: &str) -> Value {
    eventually_ok(operation, async || {
        let is_it = |line: &Value| line["operation"] == operation && line["result"] == result;
        audit_lines(node).into_iter().find(is_it).ok_or_else(|| audit_text(node))
    })
    .await
}

/// Switches auth on. Gives root, and alice, who may use `team/`.
async fn root_and_alice(node: &Node) -> (Client, Client) {
    let (client, password) = (node.client(), "alice-s3cret");
    let (mut auth, name) = (client.auth(), || "alice".to_owned());
    let user =
        pb::AuthUserAddRequest { name: name(), password: password.into(), ..Default::default() };
    auth.user_add(user).await.unwrap();
    auth.role_add(pb::AuthRoleAddRequest { name: name() }).await.unwrap();
    let (key, range_end) = (bytes("team/"), prefix_end("team/"));
    let perm = Some(Permission { perm_type: Type::Readwrite.into(), key, range_end });
    auth.role_grant_permission(pb::AuthRoleGrantPermissionRequest { name: name(), perm })
        .await
        .unwrap();
    auth.user_grant_role(pb::AuthUserGrantRoleRequest { user: name(), role: name() })
        .await
        .unwrap();
    client.enable_auth(ROOT_PASSWORD).await.unwrap();
    (
        client.login("root", ROOT_PASSWORD).await.unwrap(),
        client.login("alice", password).await.unwrap(),
    )
}
