use super::{at, state_after};
use crate::replica::checkpoints::{Checkpoint, CheckpointQueue, Due, Report};
use crate::state::Change;
use crate::state::tests::put;

const MIB: usize = 1 << 20;

/// Their record is shared, so they take no memory.
fn mebibytes(count: usize) -> Vec<Change> {
    vec![state_after([put("k", &"v".repeat(MIB))]).take_changes().remove(0); count]
}

fn poll(queue: &mut CheckpointQueue<bool>, millis: u64) -> Result<Checkpoint<bool>, &'static str> {
    match queue.poll(&state_after([]), at(millis)) {
        Due::Now(checkpoint) => Ok(checkpoint),
        Due::Later(Some(_)) => Err("gathers"),
        Due::Later(None) => Err("rests"),
        Due::Overdue => Err("holds up apply"),
    }
}

#[test]
fn changes_are_committed_after_a_second_or_once_they_fill_a_commit() {
    let mut queue = CheckpointQueue::new(4 * MIB, 128 * MIB);
    assert_eq!(poll(&mut queue, 0).err(), Some("rests"));
    queue.gather(mebibytes(1), at(0));
    assert_eq!(poll(&mut queue, 999).err(), Some("gathers"));
    let first = poll(&mut queue, 1000).unwrap();
    assert!(first.rebuild.is_none() && (MIB..2 * MIB).contains(&first.bytes));

    // Only a full one queues behind another.
    queue.gather(mebibytes(1), at(1000));
    assert_eq!(poll(&mut queue, 5000).err(), Some("rests"));
    queue.gather(mebibytes(3), at(5000));
    assert!(poll(&mut queue, 5000).is_ok());
    queue.gather(mebibytes(4), at(5000));
    assert!(poll(&mut queue, 5000).is_ok());
}

#[test]
fn a_backlog_hurries_the_store_and_then_holds_up_apply() {
    let mut queue = CheckpointQueue::new(4 * MIB, 128 * MIB);
    let mut send = |count| {
        queue.gather(mebibytes(count), at(0));
        (poll(&mut queue, 0).map(|it| it.bytes), queue.is_hurried())
    };
    assert!(matches!(send(50), (Ok(_), false)));
    let (Ok(bytes), true) = send(70) else { panic!("that much is refused, or in no hurry") };
    assert_eq!(send(10).0, Err("holds up apply"));
    queue.report(Report::Finished { bytes });
    assert!(poll(&mut queue, 0).is_ok());

    // With nothing being written, no report would ever end the wait.
    let mut queue = CheckpointQueue::new(4 * MIB, 128 * MIB);
    queue.gather(mebibytes(200), at(0));
    assert!(poll(&mut queue, 0).is_ok());
}

#[test]
fn a_rebuild_begins_at_once_but_never_beside_another_write() {
    let mut queue = CheckpointQueue::new(4 * MIB, 128 * MIB);
    [false, true, true].into_iter().for_each(|caller| queue.defragment(caller, at(0)));
    let first = poll(&mut queue, 0).unwrap();
    assert_eq!(first.rebuild.unwrap().1, [true, true]);

    queue.report(Report::WantsRebuild);
    queue.gather(mebibytes(4), at(0));
    assert_eq!(poll(&mut queue, 0).err(), Some("rests"));
    queue.report(Report::Finished { bytes: first.bytes });
    let second = poll(&mut queue, 0).unwrap();
    assert!(second.rebuild.is_some() && second.bytes > 4 * MIB);
}

#[test]
fn a_snapshot_takes_the_place_of_the_changes_before_it_at_once() {
    let mut queue = CheckpointQueue::new(4 * MIB, 128 * MIB);
    queue.gather(mebibytes(1), at(0));
    queue.state_replaced(7);
    let checkpoint = poll(&mut queue, 0).unwrap();
    assert_eq!(checkpoint.snapshot, Some(7));
    assert!(checkpoint.changes.iter().all(|change| matches!(change, Change::Other(_))));
}
