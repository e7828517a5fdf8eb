//! What depends on the order of matching, reading and trimming, which real processes cannot stage.

use super::*;
use crate::replica::watch::batch::BATCH_BYTES;

#[test]
fn only_the_watchers_of_a_changed_key_are_woken() {
    let mut rig = Rig::new();
    let ranges = [("b", ""), ("c", ""), ("a", "c"), ("a", "b"), ("c", "\0"), ("\0", "\0")];
    let mut streams = ranges.map(|(key, end)| rig.parked(watch(key, end)));
    rig.put("b", "v");
    assert_eq!(rig.publish(), 2, "three watchers for one event");
    let woken = streams.each_mut().map(|stream| rig.step(stream).is_some());
    assert_eq!(woken, [true, false, true, false, false, true]);

    streams.iter_mut().for_each(|stream| stream.close(&mut rig.matcher));
    assert!(!rig.matcher.has_parked());
}

#[test]
fn only_a_few_events_that_nobody_watches_are_passed_over() {
    for watched in ["b", "m"] {
        let mut rig = Rig::new();
        let _streams = [watch("b", ""), watch("k", "n")].map(|it| rig.parked(it));
        let last = rig.put_all(["a", "c", "n"], "v");
        assert!(rig.matcher.pass_over(rig.view()));
        rig.put_all(["a", watched], "v");
        assert!(!rig.matcher.pass_over(rig.view()));
        assert_eq!(rig.matcher.horizon(), last);
    }
    let mut rig = Rig::new();
    let older = rig.view();
    rig.put_all((0..100).map(|number| number.to_string()), "v");
    assert!(!rig.matcher.pass_over(rig.view()));
    rig.publish();
    assert!(!rig.matcher.pass_over(older));
}

#[test]
fn a_backlog_goes_out_in_bounded_whole_revisions_and_in_turn() {
    let mut rig = Rig::new();
    let value = "v".repeat(10 << 10);
    (0..30).for_each(|_| _ = rig.put_all(["a", "b", "c"], &value));
    let mut stream = rig.open();
    for _ in 0..2 {
        rig.create(&mut stream, WatchCreateRequest { start_revision: 1, ..watch("a", "z") });
    }
    let replies = rig.drain(&mut stream);
    assert_eq!(revisions(&replies).len(), 2 * 90);
    assert!(replies.len() > 4 && replies.iter().all(|reply| reply.events.len() % 3 == 0));
    assert!(replies.iter().all(|reply| reply.encoded_len() < BATCH_BYTES + 4 * value.len()));
    assert!(replies.windows(2).all(|pair| pair[0].watch_id != pair[1].watch_id));
}

#[test]
fn long_history_is_matched_and_scanned_a_slice_at_a_time() {
    let mut rig = Rig::new();
    let mut waiting = rig.parked(watch("y", "z"));
    let keys: Vec<_> = (0..100).map(|n| format!("k{n}")).collect();
    (0..170).for_each(|_| _ = rig.put_all(&keys, ""));
    let last = rig.put("y", "v");
    rig.matcher.show(rig.view());
    rig.matcher.advance();
    assert!(rig.matcher.is_behind());
    rig.publish();
    assert_eq!(revisions(&rig.drain(&mut waiting)), [last]);

    let mut late = rig.open();
    rig.create(&mut late, WatchCreateRequest { start_revision: 1, ..watch("y", "z") });
    assert_eq!(rig.step(&mut late), Some(vec![]));
    assert!(late.has_worked_long());
    assert_eq!(revisions(&rig.drain(&mut late)), [last]);
}

#[test]
fn a_large_revision_is_split_only_for_those_who_take_fragments() {
    let mut rig = Rig::new();
    let mut whole = rig.parked(watch("a", "z"));
    let mut split = rig.parked(WatchCreateRequest { fragment: true, ..watch("a", "z") });
    rig.put_all(["a", "b", "c", "d", "e"], &"v".repeat(200 << 10));
    rig.publish();
    let shape = |replies: Vec<WatchResponse>| -> Vec<_> {
        replies.iter().map(|reply| (reply.events.len(), reply.fragment)).collect()
    };
    assert_eq!(shape(rig.drain(&mut whole)), [(5, false)]);
    assert_eq!(shape(rig.drain(&mut split)), [(2, true), (2, true), (1, false)]);
}

#[test]
fn compaction_ends_only_a_watcher_that_needs_trimmed_events() {
    let mut rig = Rig::new();
    let [mut quiet, mut just_behind, mut slow] =
        ["other", "k", "k"].map(|key| rig.parked(watch(key, "")));
    let written = ["1", "2", "3"].map(|value| rig.put("k", value));
    rig.compact(written[2]);
    rig.publish();
    assert_eq!(revisions(&rig.drain(&mut just_behind)), written);

    let mut new = rig.open();
    rig.create(&mut new, WatchCreateRequest { start_revision: written[1], ..watch("k", "") });
    assert_eq!(rig.drain(&mut new)[0].compact_revision, written[2]);

    rig.trim();
    let last = rig.put("other", "v");
    rig.publish();
    let [ended] = &rig.drain(&mut slow)[..] else { panic!("expected one reply") };
    assert!(ended.canceled && ended.compact_revision == written[2] && ended.events.is_empty());
    assert_eq!(revisions(&rig.drain(&mut quiet)), [last]);
}

#[test]
fn a_jump_over_lost_history_cancels_all_who_may_have_missed_something() {
    let mut rig = Rig::new();
    let mut streams = [rig.parked(watch("k", "")), rig.parked(watch("a", "z"))];
    let mut future = rig.parked(WatchCreateRequest { start_revision: 4, ..watch("a", "z") });
    rig.put("k", "v");
    rig.delete("k", "");
    assert_eq!(rig.put("m", "v"), 4);
    rig.compact(4);
    rig.trim();
    rig.publish();
    for stream in &mut streams {
        assert_eq!(rig.drain(stream)[0].compact_revision, 4);
    }
    assert_eq!(revisions(&rig.drain(&mut future)), [4]);
}

#[test]
fn progress_waits_for_a_laggard_and_covers_what_was_acknowledged() {
    let mut rig = Rig::new();
    let mut stream = rig.parked(watch("k", ""));
    let written: Vec<_> = (0..4).map(|_| rig.put("k", &"v".repeat(BATCH_BYTES))).collect();
    let acknowledged = rig.put("other", "v");
    rig.request_progress(&mut stream);
    let mut replies = rig.drain(&mut stream);
    let progress = replies.pop().unwrap();
    assert_eq!((progress.watch_id, header_revision(&progress)), (-1, acknowledged));
    assert_eq!(revisions(&replies), written);
}

#[test]
fn progress_is_not_reported_for_nobody_or_before_a_start() {
    let mut rig = Rig::new();
    let mut empty = rig.open();
    let mut future = rig.parked(WatchCreateRequest { start_revision: 2, ..watch("k", "") });
    for stream in [&mut empty, &mut future] {
        rig.request_progress(stream);
        assert_eq!(rig.drain(stream), []);
    }
    rig.put("other", "v");
    rig.request_progress(&mut future);
    assert_eq!(header_revision(&rig.drain(&mut future)[0]), 2);
}

#[test]
fn an_interval_with_an_event_gets_no_notification() {
    let mut rig = Rig::new();
    let mut stream = rig.parked(WatchCreateRequest { progress_notify: true, ..watch("k", "") });
    rig.create(&mut stream, watch("silent", ""));
    rig.put("k", "v");
    rig.publish();
    assert_eq!(revisions(&rig.drain(&mut stream)), [2]);
    let notified = [(); 3].map(|()| {
        let view = rig.view();
        stream.notify_quiet(&mut rig.matcher, view);
        rig.drain(&mut stream).iter().map(|reply| reply.watch_id).collect::<Vec<_>>()
    });
    assert_eq!(notified, [vec![], vec![0], vec![0]]);
}
