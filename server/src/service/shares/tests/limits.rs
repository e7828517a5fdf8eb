use quorate_proto::error;
use tokio::time::sleep;

use super::*;

fn only(limit: Limit, most: u64) -> ClientLimits {
    let mut limits = ClientLimits::default();
    limits.most[limit as usize] = Some(most);
    limits
}

fn limited(others: ClientLimits) -> Arc<Shares> {
    let shares = shares();
    shares.set_limits(LimitTable {
        named: [("free".into(), ClientLimits::default())].into(),
        others,
    });
    shares
}

fn admitted(party: &Party) -> usize {
    (0..1000).filter(|_| party.admit_request().is_ok()).count()
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_for_each_client_and_outlasts_its_connections() {
    let shares = limited(only(Limit::RequestRate, 100));
    assert_eq!(
        ["a", "a", "b", "free"].map(|name| admitted(&shares.party(name))),
        [100, 0, 100, 1000]
    );
    assert_eq!(admitted(&shares.own_party()), 1000);
    sleep(Duration::from_millis(250)).await;
    assert_eq!(admitted(&shares.party("a")), 25);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(admitted(&shares.party("a")), 100);
}

#[tokio::test(start_paused = true)]
async fn bytes_are_paid_for_afterwards_and_a_new_limit_forgives_them() {
    let shares = limited(only(Limit::ByteRate, 1000));
    tokio::spawn(shares.clone().keep_up());
    shares.party("a").note_bytes(30_000);
    sleep(Duration::from_secs(28)).await;
    let party = shares.party("a");
    assert_eq!(party.admit_request(), Err(error::TOO_MANY_REQUESTS));
    assert_eq!(party.delay_of_reply(), Some(Duration::from_secs(1)));
    sleep(Duration::from_secs(2)).await;
    assert_eq!(party.admit_request(), Ok(()));

    party.note_bytes(30_000);
    shares.set_limits(LimitTable { others: only(Limit::ByteRate, 2000), ..Default::default() });
    assert_eq!(party.admit_request(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn booked_requests_wait_for_each_others_bytes_and_for_no_others() {
    let party = limited(only(Limit::ByteRate, 1000)).party("a");
    party.note_bytes(1_000_000);
    assert_eq!(party.book_request(Booking::OnStream, 1_000_000), Some(Duration::ZERO));
    let waits =
        [4000; 4].map(|bytes| party.book_request(Booking::Call, bytes).map(|it| it.as_secs()));
    assert_eq!(waits, [Some(0), Some(3), Some(7), None]);
}

#[tokio::test(start_paused = true)]
async fn a_reply_is_refused_for_the_bytes_of_other_calls_and_not_for_its_own_request() {
    let party = limited(only(Limit::ByteRate, 10)).party("a");
    party.note_bytes(50);
    assert_eq!(party.admit_reply(50), Ok(()));
    party.note_bytes(5000);
    assert_eq!(party.admit_reply(50), Err(error::TOO_MANY_REQUESTS));
}

#[tokio::test]
async fn zero_admits_nothing_and_log_only_refuses_nothing() {
    let none = ClientLimits { most: [Some(0); 4], log_only: false };
    for (limits, is_admitted) in [(none, false), (ClientLimits { log_only: true, ..none }, true)] {
        let party = limited(limits).party("a");
        party.note_bytes(usize::MAX);
        assert_eq!(
            [party.admit_request().is_ok(), party.open(Limit::Leases).is_ok()],
            [is_admitted; 2]
        );
    }
}

#[tokio::test]
async fn what_was_open_before_a_limit_counts_against_it() {
    let shares = shares();
    let party = shares.party("a");
    let mut open = Vec::from_iter((0..3).map(|_| party.open(Limit::Watches).unwrap()));
    shares.set_limits(LimitTable { others: only(Limit::Watches, 2), ..Default::default() });
    for is_admitted in [false, true] {
        open.pop();
        assert_eq!(party.open(Limit::Watches).is_ok(), is_admitted);
    }
}
