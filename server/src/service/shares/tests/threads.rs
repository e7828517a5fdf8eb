use std::sync::atomic::AtomicUsize;
use std::{iter, thread};

use quorate_harness::{eventually, in_time};
use quorate_proto::error;
use tokio::sync::oneshot;

use super::super::fair_queue::{FairQueue, Fit, Place, Queued};
use super::super::turns::{self, Turns};
use super::*;

impl Queued for char {
    fn is_abandoned(&self) -> bool {
        *self == 'x'
    }
}

#[test]
fn clients_are_served_equally_by_cost_and_then_their_connections() {
    let mut queue = FairQueue::new(0);
    for (client, connection, item) in [(1, 1, 'a'), (1, 2, 'b'), (1, 3, 'x'), (2, 4, 'C')] {
        (0..50).for_each(|_| queue.push(Place { client, connection }, item));
    }
    let mut serve = |count| {
        let one = || {
            let (place, item) = queue.pop(|_| Fit::Yes)?;
            queue.charge(place, if item == 'C' { 4 } else { 1 });
            Some(item)
        };
        String::from_iter(iter::from_fn(one).take(count))
    };
    assert_eq!(serve(10), "aCbabaCbab");
    // A newcomer goes first, and has saved nothing up.
    (0..50).for_each(|_| queue.push(Place { client: 3, connection: 5 }, 'n'));
    let (place, first) = queue.pop(|_| Fit::Yes).unwrap();
    queue.charge(place, 2);
    assert_eq!([first, queue.pop(|_| Fit::Yes).unwrap().1], ['n', 'a']);
}

#[test]
fn a_long_turn_costs_one_round_in_a_crowd_of_short_ones_and_otherwise_its_time() {
    let as_clients = |id| Place { client: id, connection: id };
    let as_connections = |id| Place { client: 1, connection: id };
    for place_of in [as_clients as fn(u64) -> Place, as_connections] {
        for (rivals, short, rounds) in [(1000, 10, 1), (2, 10, 90), (100, 300, 3)] {
            let mut queue = FairQueue::new(500);
            (0..=rivals).for_each(|id| queue.push(place_of(id), if id == 0 { 'L' } else { 's' }));
            let turn = |_| {
                let (place, item) = queue.pop(|_| Fit::Yes).unwrap();
                queue.charge_in_rounds(place, if item == 'L' { 900 } else { short });
                queue.push(place, item);
                item
            };
            let served = String::from_iter((0..20_000).map(turn).skip(10_000));
            assert_eq!(served.split('L').map(|it| it.len() as u64).max(), Some(rivals * rounds));
        }
    }
}

/// Each newcomer takes four turns, and is replaced after its third, while it has yet to close.
#[test]
fn short_lived_rivals_neither_pile_up_nor_keep_an_old_one_waiting() {
    let as_clients = |id| Place { client: id, connection: id };
    let as_connections = |id| Place { client: 1, connection: id };
    let of_many_clients = |id| Place { client: id % (1 << 20), connection: id };
    for place_of in [as_clients as fn(u64) -> Place, as_connections, of_many_clients] {
        for rivals in [4, 20, 1000] {
            let (mut queue, mut waiting, mut most_waiting) = (FairQueue::new(500), rivals, 0);
            (0..=rivals).for_each(|id| queue.push(place_of(id), if id == 0 { 'O' } else { '1' }));
            let turn = |_| {
                let (place, item) = queue.pop(|_| Fit::Yes).unwrap();
                queue.charge(place, 250);
                match item {
                    'O' => queue.push(place, item),
                    '4' => waiting -= 1,
                    _ => queue.push(place, (item as u8 + 1).into()),
                }
                if item == '3' {
                    queue.push(place_of(place.connection + (1 << 20)), '1');
                    waiting += 1;
                }
                most_waiting = most_waiting.max(waiting);
                item
            };
            let served = String::from_iter((0..50_000).map(turn));
            let longest_wait = served.split('O').map(str::len).max().unwrap() as u64;
            assert!(most_waiting <= 2 * rivals + 32 * 32, "{most_waiting} wait for {rivals}");
            assert!(longest_wait <= 4 * most_waiting, "{longest_wait} turns beside {rivals}");
        }
    }
}

#[tokio::test]
async fn a_client_with_endless_jobs_leaves_threads_for_others_and_they_stop_when_it_goes() {
    let (shares, running) = (shares(), Arc::new(AtomicUsize::new(0)));
    let endless = |party: Party| {
        let running = running.clone();
        party.run(Work::LargeSorts, move |is_wanted| {
            running.fetch_add(1, Relaxed);
            while is_wanted() {
                thread::sleep(Duration::from_millis(1));
            }
            running.fetch_sub(1, Relaxed);
        })
    };
    let jobs = Vec::from_iter((0..50).map(|_| endless(shares.party("noisy"))));
    eventually("three jobs", async || running.load(Relaxed) == 3).await;
    for (name, work) in [("quiet", Work::LargeSorts), ("noisy", Work::SmallSorts)] {
        assert_eq!(in_time("a job", shares.party(name).run(work, |_| 7)).await, Ok(7));
    }
    assert_eq!(running.load(Relaxed), 3);
    drop(jobs);
    eventually("their end", async || Arc::strong_count(&running) == 1).await;
}

#[tokio::test]
async fn a_job_that_panics_costs_no_thread() {
    let party = shares().party("a");
    for _ in 0..5 {
        assert_eq!(
            in_time("a job", party.run(Work::Hashes, |_| panic!("planted"))).await,
            Err::<(), _>(error::STOPPED)
        );
    }
}

#[tokio::test]
async fn a_quiet_connection_does_not_wait_for_a_round_of_busy_ones() {
    let (shares, turns, busy_turns) = (shares(), Turns::new(), Arc::new(AtomicUsize::new(0)));
    tokio::spawn(turns.clone().run(shares.clone()));
    for _ in 0..200 {
        let busy_turns = busy_turns.clone();
        turns.spawn(&shares.party("noisy"), async move {
            loop {
                while !turns::is_over() {}
                busy_turns.fetch_add(1, Relaxed);
                turns::give_way().await;
            }
        });
    }
    eventually("a round", async || busy_turns.load(Relaxed) > 200).await;
    let (seen, (ran, run)) = (busy_turns.clone(), oneshot::channel());
    let before = busy_turns.load(Relaxed);
    turns.spawn(&shares.party("quiet"), async move { ran.send(seen.load(Relaxed)).unwrap() });
    assert!(run.await.unwrap() - before <= 1);
}
