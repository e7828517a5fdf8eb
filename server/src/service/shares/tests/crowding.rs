use futures_util::FutureExt;
use tokio::time::sleep;

use super::*;

/// Those that are let into the log at once. They are under way until they are dropped.
fn write(party: &Party, count: usize) -> Vec<Room> {
    let now = party.0.shares.runtime.now();
    let try_one = |_| {
        party.note_call();
        party.reserve_proposal(0, now, now + Duration::from_secs(7)).now_or_never()?.ok()
    };
    Vec::from_iter((0..count).filter_map(try_one))
}

async fn next_review() {
    sleep(Duration::from_millis(150)).await;
}

/// How many writes `flood` may have under way after `interloper` has come in behind it.
async fn window_after<T>(flood: &Party, interloper: impl FnOnce() -> T) -> usize {
    drop((write(flood, 1000), interloper()));
    next_review().await;
    write(flood, 1000).len()
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_writes_is_narrowed_only_beside_someone_who_writes_little() {
    let shares = shares();
    let [flood, other_flood, quiet] = ["flood", "flood", "quiet"].map(|name| shares.party(name));
    for _ in 0..3 {
        assert_eq!(window_after(&flood, || write(&other_flood, 1000)).await, 1000);
    }
    assert_eq!(window_after(&flood, || write(&quiet, 1)).await, 128);

    shares.note_lone_write(Duration::from_millis(10));
    next_review().await;
    assert!((600..700).contains(&write(&flood, 1000).len()));
}

#[tokio::test(start_paused = true)]
async fn what_came_before_a_flood_does_not_narrow_it() {
    let shares = shares();
    let [flood, earlier] = ["flood", "earlier"].map(|name| shares.party(name));
    write(&earlier, 1);
    shares.note_foreign_entries(1);
    assert_eq!(window_after(&flood, || ()).await, 1000);
    assert_eq!(window_after(&flood, || shares.note_foreign_entries(1)).await, 128);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_narrowed_briefly_for_one_call_and_for_longer_when_they_recur() {
    let shares = shares();
    let [flood, quiet] = ["flood", "quiet"].map(|name| shares.party(name));
    for narrowed_seconds in [1, 10, 1] {
        assert_eq!(window_after(&flood, || quiet.note_call()).await, 128);
        sleep(Duration::from_secs(narrowed_seconds) - Duration::from_millis(100)).await;
        assert_eq!(write(&flood, 1000).len(), 128);
        next_review().await;
        assert_eq!(write(&flood, 1000).len(), 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn neither_upkeep_nor_a_flood_through_other_members_contends_with_a_lone_client() {
    let shares = shares();
    let [flood, same_client, other] = ["flood", "flood", "other"].map(|name| shares.party(name));
    let contends = async |call: &dyn Fn()| {
        flood.note_call();
        call();
        next_review().await;
        shares.is_contended()
    };
    assert!(!contends(&|| same_client.note_call()).await);
    assert!(contends(&|| other.note_call()).await);
    assert!(!contends(&|| shares.own_party().note_call()).await);
    assert!(contends(&|| shares.note_foreign_entries(5)).await);
    assert!(!contends(&|| shares.note_foreign_entries(1000)).await);
    assert!(contends(&|| [1, 2].into_iter().for_each(|client| shares.note_turn(client))).await);
    assert!(!contends(&|| shares.note_turn(2)).await);
}
