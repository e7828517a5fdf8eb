use std::iter;
use std::pin::pin;

use futures_util::FutureExt;
use quorate_proto::error;
use tokio::time::timeout;

use super::*;

fn hoard(party: &Party, budget: Budget, each: usize) -> Vec<Room> {
    iter::from_fn(|| party.try_reserve(budget, each)).collect()
}

#[tokio::test]
async fn a_hoarder_leaves_room_for_its_other_connections_and_for_other_clients() {
    let shares = shares();
    let parties = ["noisy", "noisy", "quiet"].map(|name| shares.party(name));
    let hoards = parties.each_ref().map(|party| hoard(party, Budget::Lists, MIB));
    assert_eq!(hoards.each_ref().map(Vec::len), [98, 12, 15]);
    assert_eq!(parties[0].take(Budget::Lists, MIB).err(), Some(error::TOO_MANY_REQUESTS));
    assert!(parties[0].try_reserve(Budget::Pages, MIB).is_some());
    drop(hoards);
    assert_eq!(shares.pool(Budget::Lists).held(), 0);
}

#[tokio::test]
async fn clients_who_all_want_more_end_up_equal_whatever_their_connections() {
    let shares = shares();
    let parties =
        Vec::from_iter(["few"].into_iter().chain(["many"; 20]).map(|it| shares.party(it)));
    let mut rooms = std::collections::VecDeque::from(hoard(&parties[1], Budget::Lists, MIB));
    for _ in 0..500 {
        rooms.pop_front();
        rooms.extend(parties.iter().rev().filter_map(|it| it.try_reserve(Budget::Lists, MIB)));
    }
    let [few, many] = [0, 1].map(|at| parties[at].holdings(Budget::Lists).0 / MIB);
    assert!(few > 45 && many > 45, "{few} and {many}");
}

#[tokio::test]
async fn small_calls_go_on_when_the_budget_is_spent() {
    let shares = shares();
    let _all = shares.party("noisy").overdraw(Budget::Calls, 1024 * MIB);
    assert_eq!(hoard(&shares.party("quiet"), Budget::Calls, CALL_BYTES).len(), 64);
}

/// In whole seconds.
fn patience(call: &Party) -> u64 {
    (0..).find(|seconds| call.must_give_way(Duration::from_secs(*seconds))).unwrap()
}

#[tokio::test]
async fn an_unread_reply_gives_way_soonest_to_another_client_and_never_to_one_that_holds_more() {
    let shares = shares();
    let [noisy, also_noisy, quiet] = ["noisy", "noisy", "quiet"].map(|name| shares.party(name));
    let (hoarding, bystander) = (noisy.for_new_call(), shares.party("bystander"));
    let _rooms = (hoard(&hoarding, Budget::Lists, 30 * MIB), bystander.take(Budget::Lists, MIB));
    assert_eq!(patience(&hoarding), 300);
    for (waiter, expected) in [(&noisy, [30, 300]), (&also_noisy, [5, 300]), (&quiet, [1, 1])] {
        let mut wait = pin!(waiter.reserve(Budget::Lists, 50 * MIB));
        assert!(wait.as_mut().now_or_never().is_none());
        assert_eq!([&hoarding, &bystander].map(patience), expected);
        assert!(!noisy.for_new_call().must_give_way(Duration::MAX));
    }
    for (held, expected) in [(10, 5), (24, 30)] {
        let _own = quiet.overdraw(Budget::Lists, held * MIB);
        let mut wait = pin!(quiet.reserve(Budget::Lists, 50 * MIB));
        assert!(wait.as_mut().now_or_never().is_none());
        assert_eq!([&hoarding, &bystander].map(patience), [expected, 300]);
    }
}

#[tokio::test]
async fn room_is_saved_up_for_a_large_waiter() {
    let shares = shares();
    let (busy, large) = (shares.party("busy"), shares.party("large"));
    let mut rooms = hoard(&busy, Budget::Lists, MIB);
    let mut wait = pin!(large.reserve(Budget::Lists, 60 * MIB));
    while wait.as_mut().now_or_never().is_none() {
        rooms.pop().unwrap();
        assert!(busy.try_reserve(Budget::Lists, MIB).is_none());
    }
    assert!(rooms.len() > 50);
}

#[tokio::test]
async fn only_who_holds_much_is_overdrawn() {
    let shares = shares();
    let [frozen, quiet] = ["one", "one"].map(|name| shares.party(name));
    let _unsent =
        [frozen.overdraw(Budget::Sending, 300 * MIB), quiet.overdraw(Budget::Sending, MIB)];
    let standings = [&frozen, &quiet].map(|party| party.standing(Budget::Sending));
    assert_eq!(standings, [Standing::Overdrawn, Standing::OverShare]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_has_gone_holds_nobody_up() {
    let party = shares().party("one");
    let first = party.reserve(Budget::HeavyWrites, 1).await;
    let second = || timeout(Duration::from_secs(1), party.reserve(Budget::HeavyWrites, 1));
    assert!(second().await.is_err());
    drop(first);
    assert!(second().await.is_ok());
}
