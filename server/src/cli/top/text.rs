//! A sample, for people.

use super::sample::{Measure, Sample, Share};
use crate::cli::display::{notes, size, span, table};

/// Room for the columns beside a name.
const NUMBERS_WIDTH: usize = 44;

impl Sample {
    /// With `rows` in each table, and names cut to suit a screen of `width` columns.
    pub(super) fn to_text(&self, measure: Measure, rows: usize, width: usize) -> String {
        let name = |text: &str| shorten(text, width.saturating_sub(NUMBERS_WIDTH).max(16));
        let share = |Share { name: text, load }: &Share| {
            let rate = format!("{:.1}", load.requests as f64 / self.seconds.max(1.0));
            [load.requests.to_string(), rate, size(load.bytes), span(load.seconds), name(text)]
        };
        // One table, so that the columns of all four line up.
        let kinds = [
            ("CLIENT", &self.clients),
            ("METHOD", &self.methods),
            ("PREFIX", &self.prefixes),
            ("KEY", &self.keys),
        ];
        let shares = kinds.into_iter().filter(|(_, shares)| !shares.is_empty()).flat_map(
            |(title, shares)| {
                let titles = ["REQUESTS", "A SECOND", "BYTES", "TIME", title].map(String::from);
                [Default::default(), titles].into_iter().chain(shares.iter().take(rows).map(share))
            },
        );
        let refusals = self
            .refusals
            .iter()
            .map(|it| [it.count.to_string(), name(&it.client), it.reason.clone()]);
        let watchers = self.slow_watchers.iter().map(|it| {
            let keys = if it.range_end.is_empty() {
                it.key.clone()
            } else {
                format!("{} to {}", it.key, it.range_end)
            };
            [
                it.revisions_behind.to_string(),
                span(it.seconds_behind),
                name(&it.client),
                it.member.clone(),
                name(&keys),
            ]
        });
        let lease_users = self
            .leases
            .clients
            .iter()
            .map(|it| [it.grants.to_string(), it.renewals.to_string(), name(&it.client)]);
        let leases = self.leases.largest.iter().filter(|it| it.keys > 0).map(|it| {
            [it.id.clone(), format!("{} s", it.ttl), it.keys.to_string(), name(&it.first_key)]
        });
        let of_etcd = self.etcd_members.iter().flat_map(|member| {
            let methods = member.methods.iter().take(rows);
            methods
                .map(|it| [format!("{:.1}", it.per_second), it.name.clone(), member.name.clone()])
        });
        [
            self.headline(measure),
            table(shares),
            section(["REFUSED", "CLIENT", "REASON"], refusals.take(rows)),
            section(
                ["REVISIONS BEHIND", "FOR", "SLOW WATCHER", "MEMBER", "KEYS"],
                watchers.take(rows),
            ),
            section(["LEASE GRANTS", "RENEWALS", "CLIENT"], lease_users.take(rows)),
            section(["LEASE", "TTL", "KEYS", "FIRST KEY"], leases.take(rows)),
            section(["A SECOND", "METHOD", "ETCD MEMBER"], of_etcd),
            notes(&self.notes),
        ]
        .concat()
    }

    fn headline(&self, measure: Measure) -> String {
        if self.members.is_empty() {
            return "Only etcd's rates are known. Clients and keys take a quorate member, and root.\n".into();
        }
        let measure = match measure {
            Measure::Requests => "requests",
            Measure::Bytes => "bytes",
            Measure::Time => "time",
        };
        format!(
            "Last {:.0} s, by {measure}: {} requests, {}, {} leases, on {}\n",
            self.seconds,
            self.total.requests,
            size(self.total.bytes),
            self.leases.count,
            self.members.join(", "),
        )
    }
}

/// Nothing if it has no rows.
fn section<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut rows = rows.peekable();
    match rows.peek() {
        Some(_) => format!("\n{}", table([titles.map(String::from)].into_iter().chain(rows))),
        None => String::new(),
    }
}

/// Keys often differ only at their end, so the middle goes.
fn shorten(text: &str, most: usize) -> String {
    let letters: Vec<_> = text.chars().collect();
    if letters.len() <= most {
        return text.into();
    }
    let (front, back) = (&letters[..most / 2], &letters[letters.len() - (most - 1 - most / 2)..]);
    front.iter().chain(&['…']).chain(back).collect()
}
