use std::iter;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use quorate_proto::{Code, error};
use tokio::time::{self, sleep, timeout};

use super::*;
use crate::service::RpcResult;

fn hoard(party: &Party, budget: Budget, each: usize) -> Vec<Room> {
    iter::from_fn(|| party.try_reserve(budget, each)).collect()
}

fn endless(room: Room) -> BoxStream<'static, RpcResult<()>> {
    room.until_read(stream::repeat(Ok(())).boxed())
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

#[tokio::test(start_paused = true)]
async fn an_unread_reply_gives_way_and_one_that_is_read_does_not() {
    let shares = shares();
    let noisy = shares.party("noisy");
    let mut replies =
        Vec::from_iter(hoard(&noisy, Budget::Lists, 30 * MIB).into_iter().map(endless));
    let (quiet, began) = (shares.party("quiet"), time::Instant::now());
    let mut wanted = pin!(quiet.reserve(Budget::Lists, 50 * MIB));
    while wanted.as_mut().now_or_never().is_none() {
        assert_eq!(replies[0].next().await, Some(Ok(())));
        sleep(Duration::from_millis(50)).await;
    }
    assert!((1000..1300).contains(&began.elapsed().as_millis()));
    let mut ends = Vec::new();
    for reply in &mut replies {
        ends.push(reply.next().await.unwrap().err().map(|it| it.code));
    }
    assert_eq!(ends, [None, None, Some(Code::Unavailable)]);
}

#[tokio::test(start_paused = true)]
async fn a_connection_waits_longer_before_its_own_replies_give_way() {
    let party = shares().party("alone");
    let _replies = Vec::from_iter(hoard(&party, Budget::Lists, 30 * MIB).into_iter().map(endless));
    let began = time::Instant::now();
    let _room = party.reserve(Budget::Lists, 30 * MIB).await;
    assert_eq!(began.elapsed().as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_nobody_needs_room_from_lasts_five_minutes() {
    let shares = shares();
    tokio::spawn(shares.clone().keep_up());
    let mut reply = endless(shares.party("slow").take(Budget::Lists, MIB).unwrap());
    for (pause, is_whole) in [(290, true), (290, true), (320, false)] {
        sleep(Duration::from_secs(pause)).await;
        assert_eq!(reply.next().await.unwrap().is_ok(), is_whole);
    }
    assert_eq!((reply.next().await, shares.pool(Budget::Lists).held()), (None, 0));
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

#[tokio::test(start_paused = true)]
async fn a_flood_of_writes_is_narrowed_only_beside_someone_who_writes_little() {
    let shares = shares();
    let [flood, other_flood, quiet] = ["flood", "flood", "quiet"].map(|name| shares.party(name));
    let write = |party: &Party, count| {
        party.note_call();
        let now = shares.runtime.now();
        let try_one =
            |_| party.reserve_proposal(0, now, now + Duration::from_secs(7)).now_or_never();
        Vec::from_iter((0..count).filter_map(try_one)).len()
    };
    let next_review = || sleep(Duration::from_millis(150));
    for _ in 0..3 {
        assert_eq!([write(&flood, 1000), write(&other_flood, 1000)], [1000, 1000]);
        next_review().await;
    }
    assert_eq!([write(&flood, 1000), write(&quiet, 1)], [1000, 1]);
    next_review().await;
    assert_eq!(write(&flood, 1000), 128);

    shares.note_lone_write(Duration::from_millis(10));
    next_review().await;
    assert!((600..700).contains(&write(&flood, 1000)));
    sleep(Duration::from_secs(11)).await;
    assert_eq!(write(&flood, 1000), 1000);
}
