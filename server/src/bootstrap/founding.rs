//! The notes that keep what a member knows of its cluster's founding.

use std::time::Duration;

use futures_util::future::join_all;

use super::auto::protocol::to_json;
use super::stored::Stored;
use super::{BootstrapError, has_run_among};
use crate::disk::{DataDir, DiskError};
use crate::net::Url;
use crate::peer::PeerClient;
use crate::replica::admission::token_digest;
use crate::replica::founding::{Founding, Mark};

const NOTE: &str = "founding";
const TOKEN_NOTE: &str = "token";
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// A log in term 1 has never had a leader, so its member is a founder: new, or restored by either
/// program. Any other without a note has to learn the mark from its peers.
pub(crate) fn load(stored: &Stored) -> Result<Founding, DiskError> {
    let dir = &stored.dir;
    if let Some(note) = dir.read_note(NOTE)? {
        let damaged = |cause| DiskError::damaged(&dir.layout.notes().join(NOTE), cause);
        return serde_json::from_slice(&note).map_err(damaged);
    }
    let mut founding = Founding::default();
    if stored.hard_state.term == 1 {
        founding.mark = Some(Mark { origin: stored.state.view().revision(), seal: None });
        save(dir, &founding)?;
    }
    Ok(founding)
}

pub(crate) fn save(dir: &DataDir, founding: &Founding) -> Result<(), DiskError> {
    dir.write_note(NOTE, &to_json(founding))
}

/// On a founder, whose flag may later be changed or left out.
pub(crate) fn note_token(dir: &DataDir, token: &str) -> Result<(), DiskError> {
    dir.write_note(TOKEN_NOTE, &token_digest(token))
}

/// Its digest. `None` unless this member has noted the token that it founded with.
pub(crate) fn noted_token(dir: &DataDir) -> Option<Vec<u8>> {
    dir.read_note(TOKEN_NOTE).ok()?
}

/// Until it has a seal, a restored member looks like a late founder to one that still runs from an
/// earlier restore of that revision. But only there has its ID been published.
pub(crate) async fn check_is_not_restored_again(
    stored: &Stored,
    peers: &PeerClient,
) -> Result<(), BootstrapError> {
    if stored.hard_state.term != 1 {
        return Ok(());
    }
    let Some(own) = load(stored)?.mark else { return Ok(()) };
    let (id, membership) = (stored.member_id, stored.state.view().membership());
    let others = membership.members().filter(|member| member.id != id);
    let urls: Vec<Url> = others.flat_map(|it| &it.peer_urls).flat_map(|url| url.parse()).collect();
    let is_left_over = async |url| {
        let (cluster_id, members) = peers.members(url).await.ok()?;
        let has_run = has_run_among(&members, id);
        let mark = peers.mark(url).await.ok()??;
        (cluster_id == stored.cluster_id && has_run && mark.origin == own.origin).then_some(url)
    };
    let answers =
        join_all(urls.iter().map(|url| peers.within(PEER_TIMEOUT, url, is_left_over(url)))).await;
    match answers.into_iter().flatten().flatten().next() {
        Some(url) => Err(BootstrapError::RestoredAgain { url: url.to_string() }),
        None => Ok(()),
    }
}
