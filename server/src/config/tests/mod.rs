mod file;
mod limits_file;
mod rules;
mod spellings;
mod table;

use super::*;

type Loaded = Result<(Config, Vec<Notice>), ConfigError>;

fn load_with(line: &str, variables: &[(&str, &str)]) -> Loaded {
    let args: Vec<_> = line.split_whitespace().map(String::from).collect();
    let environment = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    load(SERVER.parse(&args)?, &environment)
}

fn load_yaml(bytes: impl AsRef<[u8]>) -> Loaded {
    let mut values = super::file::parse(bytes.as_ref(), "etcd.yml")?;
    Ok((build::config(&mut values)?, values.notices))
}

#[track_caller]
fn config(line: &str) -> Config {
    load_with(line, &[]).unwrap().0
}

/// Every value in a configuration, for comparing two.
#[track_caller]
fn picture(loaded: Loaded) -> String {
    format!("{:#?}", loaded.unwrap().0)
}

#[track_caller]
fn assert_refused(loaded: Loaded, expected: &str) {
    let Err(error) = loaded else { panic!("accepted what should fail with {expected:?}") };
    assert!(error.to_string().contains(expected), "{error:?} lacks {expected:?}");
}

#[track_caller]
fn assert_warns(loaded: Loaded, expected: &str) {
    let notices = loaded.unwrap().1;
    let is_it =
        |notice: &Notice| matches!(notice, Notice::Warning(text) if text.contains(expected));
    assert!(notices.iter().any(is_it), "{notices:?} lacks {expected:?}");
}
