//! Finds the changes of one key in the log's files, also where a range or a lease took it.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use quorate_proto::quoratepb::ChangersResponse;

use super::Audit;
use super::event::Verdict;
use super::line::Line;
use super::touch::MAX_KEY_BYTES;
use super::writer::{CUT_OFF, DROPPED, DROPPED_LINES};
use crate::insight::text::show;
use crate::logging;

const CATCH_UP_PATIENCE: Duration = Duration::from_secs(3);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);

struct Search<'a> {
    key: &'a [u8],
    /// A line that holds none of these is not worth parsing.
    signs: [String; 4],
    limit: usize,
    is_wanted: &'a dyn Fn() -> bool,
    found: ChangersResponse,
}

impl Audit {
    /// Waits a moment for the lines so far to reach the file. Gives how many have not.
    pub(crate) async fn catch_up(&self) -> u64 {
        let (target, began) = (self.queue.progress().0, Instant::now());
        while self.queue.progress().1 < target && began.elapsed() < CATCH_UP_PATIENCE {
            tokio::time::sleep(CATCH_UP_POLL).await;
        }
        target.saturating_sub(self.queue.progress().1)
    }

    /// It blocks. It reads the newest file first, and no more files than it takes to find `limit`.
    pub(crate) fn search(
        &self,
        key: &[u8],
        limit: usize,
        is_wanted: &dyn Fn() -> bool,
    ) -> io::Result<ChangersResponse> {
        let blind =
            |why: &str| Ok(ChangersResponse { blind_spot: why.into(), ..Default::default() });
        let path = &self.settings.path;
        if !self.settings.covers(key) {
            return blind("its --audit-prefix leaves this key out");
        }
        if path.metadata().is_ok_and(|file| !file.is_file()) {
            return blind("its --audit-log is not a file that can be read back");
        }
        let quoted = serde_json::to_string(&show(&key[..key.len().min(MAX_KEY_BYTES)]))?;
        let signs = [quoted, "\"rangeEnd\"".into(), DROPPED.into(), CUT_OFF.into()];
        let mut search = Search { key, signs, limit, is_wanted, found: Default::default() };
        // Opened before the others are listed, so that a rotation meanwhile loses no line.
        let (newest, older) = (open(path).transpose(), logging::old_files(path)?);
        let older = older.iter().rev().filter_map(|(_, path)| open(path).transpose());
        let mut seen = HashSet::new();
        for file in newest.into_iter().chain(older) {
            let file = file?;
            if search.found.lines.len() < limit && seen.insert(file.metadata()?.ino()) {
                search.read(file)?;
            }
        }
        Ok(search.found)
    }
}

impl Search<'_> {
    /// The file is older than those before it.
    fn read(&mut self, file: File) -> io::Result<()> {
        let (mut file, mut bytes) = (BufReader::with_capacity(1 << 20, file), Vec::new());
        let (room, mut newest) = (self.limit - self.found.lines.len(), VecDeque::new());
        let mut began = None;
        while (self.is_wanted)() && file.read_until(b'\n', &mut bytes)? > 0 {
            let text = str::from_utf8(&bytes).unwrap_or_default();
            let may_matter = began.is_none() || self.signs.iter().any(|sign| text.contains(sign));
            // A crash can leave half a line.
            if let Some(line) =
                may_matter.then(|| serde_json::from_str::<Line>(text).ok()).flatten()
            {
                began.get_or_insert_with(|| line.time.clone());
                newest.extend(self.pick(line));
                if newest.len() > room {
                    newest.pop_front();
                }
            }
            bytes.clear();
        }
        let newest: Result<Vec<_>, _> = newest.iter().map(serde_json::to_string).collect();
        self.found.lines.splice(..0, newest?);
        began.into_iter().for_each(|time| self.found.since = time);
        Ok(())
    }

    fn pick(&mut self, mut line: Line) -> Option<Line> {
        if line.operation == DROPPED {
            self.found.dropped_lines += line.details.get(DROPPED_LINES)?.parse::<u64>().ok()?;
        }
        if line.details.contains_key(CUT_OFF) {
            self.found.starts_after_crashes.push(line.time.clone());
        }
        line.keys.retain(|key| key.may_have_changed(self.key));
        line.part = None;
        let may_have_effect = matches!(line.result, Verdict::Ok | Verdict::Unknown);
        (may_have_effect && !line.keys.is_empty()).then_some(line)
    }
}

fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}
