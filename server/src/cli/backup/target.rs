//! `--to-revision` and `--to-time`.

use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::backup::Time;
use crate::backup::read::Target;
use crate::config::{ConfigError, Flag, Group, Kind, Values};

#[rustfmt::skip]
pub(in crate::cli) const FLAGS: Group = Group {
    title: "Point",
    flags: &[
        Flag::new("to-revision", Kind::Number(1, i64::MAX), "", "The state just after this revision was written."),
        Flag::new("to-time", Kind::Text, "", "The state at this time: RFC 3339, or relative, as in \"10m ago\"."),
    ],
};

pub(in crate::cli) fn read(values: &Values) -> Result<Target, ConfigError> {
    match (values.is_given("to-revision"), values.is_given("to-time")) {
        (true, true) => Err(ConfigError::Usage("give --to-revision or --to-time, not both".into())),
        (true, false) => Ok(Target::Revision(values.number("to-revision"))),
        (false, false) => Ok(Target::Newest),
        (false, true) => {
            let text = values.text("to-time");
            let time = parse_time(text.trim(), Timestamp::now()).ok_or_else(|| {
                ConfigError::Usage(format!(
                    "--to-time: {text:?} is neither a time with its zone, such as \
                     2030-01-31T09:30:00Z or 2030-01-31T10:30:00+01:00, nor one like \"10m ago\""
                ))
            })?;
            Ok(Target::Time(Time(time.as_microsecond())))
        }
    }
}

fn parse_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    if !text.ends_with("ago") {
        return text.parse().ok();
    }
    let back = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    now.checked_add(back).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_is_counted_back_from_now() {
        let read = |text| {
            parse_time(text, "2030-01-31T12:00:00Z".parse().unwrap()).map(|it| it.to_string())
        };
        for (typed, meant) in [
            ("10m ago", "2030-01-31T11:50:00Z"),
            ("1h30m ago", "2030-01-31T10:30:00Z"),
            ("2 days ago", "2030-01-29T12:00:00Z"),
            ("1.5s ago", "2030-01-31T11:59:58.5Z"),
            ("2030-01-31T10:30:00+01:00", "2030-01-31T09:30:00Z"),
            ("2030-01-31 09:30:00.25z", "2030-01-31T09:30:00.25Z"),
        ] {
            assert_eq!(read(typed).as_deref(), Some(meant), "{typed}");
        }
        for typed in [
            "",
            "10m",
            "ago",
            "-5m ago",
            "2030-01-31T09:30:00",
            "2030-01-31",
            "1 month ago",
            "9999999d ago",
        ] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }
}
