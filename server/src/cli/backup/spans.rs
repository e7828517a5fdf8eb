//! What a timeline can restore, as `list` and `verify` show it.

use serde_json::{Value, json};

use crate::backup::Place;
use crate::backup::read::{Break, Timeline};
use crate::cli::display;

pub(super) fn place_json(place: Place) -> Value {
    json!({ "revision": place.revision, "time": place.time.to_string(), "index": place.index })
}

fn cause(gap: &Break) -> &'static str {
    match gap {
        Break { missing_entry: Some(_), .. } => "an object is missing or damaged",
        Break { is_last: true, .. } => "no base has followed it yet",
        _ => "backup fell behind",
    }
}

pub(super) fn to_json(timeline: &Timeline) -> Value {
    let (spans, breaks, (objects, bytes)) = (timeline.spans(), timeline.breaks(), timeline.size());
    let spans = spans.iter().map(|span| {
        json!({ "from": place_json(span.start()), "to": place_json(span.end), "bases": span.bases.len() })
    });
    let gaps = breaks.iter().map(|gap| {
        json!({ "after": place_json(gap.after), "before": place_json(gap.before), "cause": cause(gap) })
    });
    json!({
        "timeline": timeline.id.to_string(),
        "objects": objects,
        "bytes": bytes,
        "encrypted": timeline.encrypted_objects() == objects,
        "spans": spans.collect::<Value>(),
        "gaps": gaps.collect::<Value>(),
    })
}

pub(super) fn to_text(timeline: &Timeline) -> String {
    let (objects, bytes) = timeline.size();
    let encrypted = match timeline.encrypted_objects() {
        0 => "",
        some if some < objects => ", partly encrypted",
        _ => ", encrypted",
    };
    let title = format!(
        "Timeline {}: {objects} objects, {}{encrypted}\n",
        timeline.id,
        display::size(bytes)
    );
    let row = |kind: &str, from: Place, to: Place, note: String| {
        let revisions = format!("{} to {}", from.revision, to.revision);
        (from.index, [kind.into(), from.time.to_string(), to.time.to_string(), revisions, note])
    };
    let (spans, breaks) = (timeline.spans(), timeline.breaks());
    if spans.is_empty() {
        return title + "It has no complete base, so nothing can be restored from it.\n";
    }
    let spans = spans
        .iter()
        .map(|it| row("restorable", it.start(), it.end, format!("bases: {}", it.bases.len())));
    let gaps = breaks.iter().map(|it| row("GAP", it.after, it.before, cause(it).into()));
    let mut rows: Vec<_> = spans.chain(gaps).collect();
    rows.sort_by_key(|(index, _)| *index);
    let heads = ["", "FROM", "TO", "REVISIONS", ""].map(String::from);
    title + &display::table([heads].into_iter().chain(rows.into_iter().map(|(_, cells)| cells)))
}
