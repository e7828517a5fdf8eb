//! Power cuts at any step, which drop and tear whatever was not synced.

use proptest::prelude::*;

use super::*;

const SEGMENT_BYTES: u64 = 4096;

#[derive(Clone, Debug)]
enum Step {
    /// Replaces this many entries with one that has this length and filler.
    Append(usize, usize, u8),
    Flush,
    Sync,
    Purge,
}

fn step() -> impl Strategy<Value = Step> {
    let replaced = prop_oneof![8 => Just(0), 1 => 1..4usize];
    prop_oneof![
        6 => (replaced, 0..1500usize, 0..3u8).prop_map(|(back, len, fill)| Step::Append(back, len, fill)),
        1 => Just(Step::Flush),
        3 => Just(Step::Sync),
        1 => Just(Step::Purge),
    ]
}

struct Model {
    /// The log as of the last sync, then after each append since. A crash may leave any of them.
    possible: Vec<Vec<Entry>>,
    checkpoint: usize,
    term: u64,
}

impl Model {
    fn run(&mut self, wal: &mut Wal, step: &Step) -> Result<(), Error> {
        let mut log = self.possible.last().unwrap().clone();
        match *step {
            Step::Append(back, len, fill) => {
                self.term += 1;
                log.truncate(log.len().saturating_sub(back).max(self.checkpoint));
                let (index, data) = (log.len() as u64 + 1, vec![fill; len]);
                wal.append_entry(index, self.term, 0, &data);
                log.push(Entry { kind: 0, term: self.term, index, data: data.into() });
                self.possible.push(log);
            }
            Step::Flush => wal.flush()?,
            Step::Sync | Step::Purge => {
                wal.sync()?;
                self.possible = vec![log];
            }
        }
        if matches!(step, Step::Purge) {
            self.checkpoint = self.possible[0].len().saturating_sub(2).max(self.checkpoint);
            wal.purge(self.checkpoint as u64, 1)?;
        }
        Ok(())
    }
}

proptest! {
    #[test]
    fn a_power_cut_never_loses_a_synced_entry_and_never_looks_like_damage(
        runs in prop::collection::vec((prop::collection::vec(step(), 0..40), 0..50usize, any::<u64>()), 1..6),
    ) {
        let (dir, mut wal) = create(SEGMENT_BYTES);
        wal.sync().unwrap();
        let mut model = Model { possible: vec![Vec::new()], checkpoint: 0, term: 0 };
        for (steps, operations, mut luck) in runs {
            // The power may go during recovery too.
            dir.set_fault(Some(Fault::StopAfter(operations)));
            if let Ok((mut wal, _)) = open(&dir, SEGMENT_BYTES) {
                let _ = steps.iter().try_for_each(|step| model.run(&mut wal, step));
            }
            dir.crash(|| {
                luck = luck.rotate_left(1);
                luck & 3 != 0
            });

            let found = read(&dir, 0).unwrap().entries;
            let needed = |log: &[Entry]| log.len() - model.checkpoint;
            let is_found = |log: &&Vec<Entry>| log.ends_with(&found) && found.len() >= needed(log);
            let survivor = model.possible.iter().find(is_found);
            prop_assert!(survivor.is_some(), "{:?}", found.iter().map(Entry::position).collect::<Vec<_>>());
            model.possible = vec![survivor.unwrap().clone()];
        }
    }
}
