//! What a command and its flags look like. Parsing, help and completions all read these.

/// The server, or one subcommand.
pub(crate) struct Command {
    /// The words after the program's name, such as `snapshot save`; empty for the server.
    pub name: &'static str,
    /// What follows the flags in the usage line, such as `<file>`.
    pub operands: &'static str,
    pub summary: &'static str,
    /// Pairs of a purpose and a command line.
    pub examples: &'static [(&'static str, &'static str)],
    pub groups: &'static [Group],
}

pub(crate) struct Group {
    pub title: &'static str,
    pub flags: &'static [Flag],
}

#[derive(Debug)]
pub(crate) struct Flag {
    pub name: &'static str,
    pub kind: Kind,
    /// As it would be typed. Empty means false, zero or none.
    pub default: &'static str,
    pub help: &'static str,
    pub aliases: &'static [&'static str],
    pub treatment: Treatment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Bool,
    /// A whole number within these bounds.
    Number(i64, i64),
    /// A number of bytes from this one up, bare or with a unit such as `GiB`.
    Size(i64),
    /// In Go's syntax, such as `1m30s`, or with `d` for days.
    Duration,
    /// A duration whose bare number means milliseconds.
    Millis,
    Text,
    /// Text that no message repeats.
    Secret,
    Path,
    Choice(&'static [&'static str]),
    List,
    Urls,
}

impl Kind {
    /// Any whole number from zero up.
    pub(crate) const COUNT: Self = Self::Number(0, i64::MAX);
    /// Any size from zero up.
    pub(crate) const BYTES: Self = Self::Size(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Treatment {
    Used,
    /// Tunes something that only etcd has. Setting it logs one line.
    Tuning,
    /// Asks for something that is not done here. Changing it logs this warning.
    Warned(&'static str),
    /// Ignoring it would be unsafe. Changing it stops the start with this reason.
    Refused(&'static str),
}

impl Flag {
    pub(crate) const fn new(
        name: &'static str,
        kind: Kind,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        Self { name, kind, default, help, aliases: &[], treatment: Treatment::Used }
    }

    /// Older names, or a single letter.
    pub(crate) const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn treated(self, treatment: Treatment) -> Self {
        Self { treatment, ..self }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

impl Command {
    pub(crate) fn flags(&self) -> impl Iterator<Item = &'static Flag> + use<> {
        self.groups.iter().flat_map(|group| group.flags)
    }

    pub(crate) fn flag(&self, name: &str) -> Option<&'static Flag> {
        self.flags().find(|flag| flag.names().any(|known| known == name))
    }

    pub(super) fn nearest_flag(&self, name: &str) -> Option<&'static str> {
        nearest(name, self.flags().flat_map(Flag::names))
    }
}

/// The candidate that `typed` most likely stands for, if any is close.
pub(super) fn nearest<T: AsRef<str>>(
    typed: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let plain = |name: &str| name.chars().take(100).collect::<String>().to_lowercase();
    let typed = plain(typed).replace('_', "-");
    let likeness = |candidate: &str| {
        let candidate = plain(candidate).replace('_', "-");
        let as_typo = strsim::normalized_damerau_levenshtein(&typed, &candidate);
        let is_shortened = typed.len() >= 4 && candidate.contains(&typed);
        if is_shortened { 0.6 + 0.4 * as_typo } else { as_typo }
    };
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate.as_ref()), candidate));
    let close = scored.filter(|(score, _)| *score >= 0.6);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// The tail of a message about an unknown name.
pub(super) fn did_you_mean(suggestion: Option<impl std::fmt::Display>) -> String {
    suggestion.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
