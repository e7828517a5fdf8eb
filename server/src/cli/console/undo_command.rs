//! The `quorate undo` command for a key, as a POSIX shell must be given it.

use serde::Serialize;

use crate::config::Values;
use crate::insight::text::show;
use crate::net::Url;

/// Linux takes no longer argument, and `sh -c` takes the whole command as one.
const LONGEST_COMMAND_BYTES: usize = 127 << 10;

/// The console's own connection flags, without their secrets.
#[derive(Default)]
pub(super) struct Connection {
    endpoints: String,
    flags: Vec<String>,
    secret_advice: Option<&'static str>,
}

#[derive(Serialize)]
pub(super) struct Undo {
    /// The page adds `--to-revision`.
    command: Option<String>,
    notes: Vec<&'static str>,
}

impl Connection {
    pub(super) fn of(values: &Values) -> Self {
        let mut flags = Vec::new();
        for name in ["dial-timeout", "command-timeout"].into_iter().filter(|it| values.is_given(it))
        {
            flags.push(format!("--{name}={}s", values.duration(name).as_secs_f64()));
        }
        for (ours, undos) in [("cacert", "cacert"), ("cert", "cert"), ("key", "cert-key")] {
            // The command may be run from another directory.
            let path = values.path(ours).map(|it| std::path::absolute(&it).unwrap_or(it));
            flags.extend(path.map(|it| flag(undos, &it.to_string_lossy())));
        }
        if values.bool("insecure-skip-tls-verify") {
            flags.push("--insecure-skip-tls-verify".into());
        }
        if !values.bool("insecure-transport") {
            flags.push("--insecure-transport=false".into());
        }
        let secret_advice = if values.optional_text("auth-jwt-token").is_some() {
            Some("Your token is left out. Set ETCDCTL_AUTH_JWT_TOKEN first.")
        } else if let Some(user) = values.optional_text("user") {
            // Even beside --password, what follows a colon may have been meant as a password.
            flags.push(flag("user", user.split(':').next().unwrap_or_default()));
            Some("Your password is left out. Set ETCDCTL_PASSWORD first.")
        } else {
            None
        };
        Self { endpoints: values.list("endpoints").join(","), flags, secret_advice }
    }

    /// `spare` is a member to name too, since those in `--endpoints` may have stopped.
    pub(super) fn undo(&self, key: &[u8], spare: Option<&Url>) -> Undo {
        let spare = spare.map(|url| format!(",{url}")).unwrap_or_default();
        let endpoints = flag("endpoints", &format!("{}{spare}", self.endpoints));
        let flags = [&[endpoints][..], &self.flags].concat().join(" ");
        let text = str::from_utf8(key).ok().filter(|it| !it.contains('\0'));
        let command = text.map(|it| format!("quorate undo {flags} {}", flag("key", it)));
        let obstacle = match command {
            Some(command) if command.len() <= LONGEST_COMMAND_BYTES => {
                return Undo { command: Some(command), notes: Vec::from_iter(self.secret_advice) };
            }
            Some(_) => "This key cannot be typed as a flag: it is too long for a command line.",
            None => "This key cannot be typed as a flag: it has a zero byte, or is not UTF-8.",
        };
        let advice = "Give quorate undo a --prefix that covers it, and check the plan for others.";
        Undo { command: None, notes: vec![obstacle, advice] }
    }
}

fn flag(name: &str, value: &str) -> String {
    format!("--{name}={}", quote(value))
}

/// A control that is pasted would act on the terminal, so `printf` makes those.
fn quote(text: &str) -> String {
    if text.bytes().all(|it| it.is_ascii_alphanumeric() || b"/:.,_-@".contains(&it)) {
        return text.into();
    }
    let mut quoted = String::from("'");
    for letter in text.chars() {
        match letter {
            '\'' => quoted.push_str(r"'\''"),
            // `$(…)` would drop a newline.
            _ if letter == '\n' || is_visible(letter) => quoted.push(letter),
            _ => {
                let octal: String =
                    letter.to_string().bytes().map(|it| format!("\\{it:03o}")).collect();
                quoted.push_str(&format!("'\"$(printf '{octal}')\"'"));
            }
        }
    }
    quoted + "'"
}

fn is_visible(letter: char) -> bool {
    letter == ' ' || !show(letter.to_string().as_bytes()).starts_with("\\x")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        for text in ["/a-b", "a b", "it's", "$(echo x)`echo y`!*~\"\\", "\x1b[1m\t\u{202e}%s\n\n"] {
            let quoted = quote(text);
            assert!(quoted.chars().all(|it| it == '\n' || is_visible(it)), "{quoted:?}");
            let mut shell = std::process::Command::new("sh");
            let output = shell.args(["-c", &format!("printf %s {quoted}")]).output().unwrap();
            assert_eq!(output.stdout, text.as_bytes(), "{quoted}");
        }
    }

    #[test]
    fn a_key_that_no_flag_can_hold_has_no_command() {
        let connection = Connection::default();
        assert!(connection.undo(b"a", None).command.is_some());
        for key in [&b"a\0"[..], b"\xff", &[b'a'; 200_000]] {
            assert!(connection.undo(key, None).command.is_none());
        }
    }
}
