//! Finding and listing nodes.

use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse};

use super::error::{self, KeyError, KeyResult};
use super::event::{Event, Node, now_unix_ms};
use super::layout::{Action, Space, Stored};
use super::listing_room::ListingRoom;
use super::path::Path;
use super::request::KeyRequest;
use super::v3_client::{At, V3Client};
use crate::service::decode;
use crate::service::shares::turns;

/// A plain listing reads this many keys at a time, and jumps over what is inside subdirectories.
const PAGE_KEYS: i64 = 128;
const RECURSIVE_PAGE_KEYS: i64 = 1024;

/// How much of a path exists at one revision.
pub(super) struct Lookup {
    pub path: Path,
    /// The node itself, or else its nearest ancestor.
    pub nearest: Stored,
    pub revision: i64,
}

impl Lookup {
    pub(super) async fn new(v3: &V3Client, at: At, path: Path) -> KeyResult<Self> {
        let (mut found, latest) = v3.node(at, &path).await?;
        let revision = if let At::Revision(revision) = at { revision } else { latest };
        let mut above = path.parent();
        while let (None, Some(ancestor)) = (&found, above) {
            found = v3.node(At::Revision(revision), &ancestor).await?.0;
            above = ancestor.parent();
        }
        Ok(Self { path, nearest: found.unwrap_or_else(Stored::root), revision })
    }

    /// The paths that do not exist, from the top down to the one that was looked up.
    pub(super) fn missing(&self) -> impl Iterator<Item = Path> {
        self.path.names_below(&self.nearest.path).scan(self.nearest.path.clone(), |path, name| {
            *path = path.clone().join(name);
            Some(path.clone())
        })
    }

    /// `None` if the node could be created.
    pub(super) fn node(&self) -> KeyResult<Option<&Stored>> {
        if self.nearest.path == self.path {
            Ok(Some(&self.nearest))
        } else if self.nearest.is_dir {
            Ok(None)
        } else {
            Err(error::NOT_A_DIRECTORY.at(self.revision, &self.nearest.path))
        }
    }

    pub(super) fn existing(&self) -> KeyResult<&Stored> {
        let first_missing = || self.missing().next().unwrap_or_else(Path::root);
        self.node()?.ok_or_else(|| error::NOT_FOUND.at(self.revision, first_missing()))
    }
}

/// A read at a revision that was current a moment ago can meet a compaction. It starts over.
pub(super) fn was_overtaken(failure: &KeyError) -> bool {
    failure.v3() == Some(&quorate_proto::error::COMPACTED)
}

/// With the index of the state that was read.
pub(super) async fn get(
    v3: &V3Client,
    request: &KeyRequest,
    room: &mut ListingRoom,
) -> KeyResult<(Event, i64)> {
    loop {
        match try_get(v3, request, room).await {
            Err(failure) if was_overtaken(&failure) => room.start_over(),
            Err(failure) => return Err(failure),
            Ok(None) => room.wait_and_start_over().await,
            Ok(Some(found)) => return Ok(found),
        }
    }
}

/// `None` if it ran out of room.
async fn try_get(
    v3: &V3Client,
    request: &KeyRequest,
    room: &mut ListingRoom,
) -> KeyResult<Option<(Event, i64)>> {
    let at = if request.quorum { At::Quorum } else { At::Local };
    let lookup = Lookup::new(v3, at, request.path.clone()).await?;
    let top = lookup.existing()?;
    let mut listing = Listing::new(top);
    if top.is_dir && !list(v3, &lookup, request.recursive, &mut listing, room).await? {
        return Ok(None);
    }
    let event = Event { action: Action::Get, node: Some(listing.finish()), prev_node: None };
    Ok(Some((event, lookup.revision)))
}

async fn list(
    v3: &V3Client,
    of: &Lookup,
    recursive: bool,
    into: &mut Listing,
    room: &mut ListingRoom,
) -> KeyResult<bool> {
    let dir = &of.path;
    let mut key = Space::Nodes.inside(dir);
    loop {
        let limit = if recursive { RECURSIVE_PAGE_KEYS } else { PAGE_KEYS };
        let range =
            RangeRequest { key, range_end: Space::Nodes.end(dir), limit, ..Default::default() };
        let page = v3.encoded_range(At::Revision(of.revision), range).await?;
        if !room.add(page.len()) {
            return Ok(false);
        }
        let page: RangeResponse = decode(page.into_bytes().await?)?;
        for node in page.kvs.iter().filter_map(Stored::decode) {
            if !node.path.is_hidden_from(dir)
                && (recursive || node.path.names_below(dir).count() == 1)
            {
                into.add(node);
            }
        }
        let Some(last) = page.kvs.last().filter(|_| page.more) else { return Ok(true) };
        let last_path = Space::Nodes.path(&last.key).filter(|_| !recursive);
        key = match last_path.as_ref().and_then(|path| path.names_below(dir).next()) {
            Some(child) => Space::Nodes.end(&dir.clone().join(child)),
            None => [&last.key[..], b"\0"].concat().into(),
        };
        turns::give_way().await;
    }
}

/// Builds a tree from nodes in key order, in which a directory comes just before its contents.
struct Listing {
    now: i64,
    top: (Path, Node),
    /// The line of descent from the top to the node added last.
    open: Vec<(Path, Node)>,
}

impl Listing {
    fn new(top: &Stored) -> Self {
        let now = now_unix_ms();
        Self { now, top: (top.path.clone(), Node::at(top, now)), open: Vec::new() }
    }

    fn add(&mut self, node: Stored) {
        self.close_while(|open| node.path.names_below(open).next().is_none());
        if node.path.parent().as_ref() == Some(&self.open.last().unwrap_or(&self.top).0) {
            let view = Node::at(&node, self.now);
            self.open.push((node.path, view));
        }
    }

    fn close_while(&mut self, is_done: impl Fn(&Path) -> bool) {
        while let Some((_, node)) = self.open.pop_if(|(path, _)| is_done(path)) {
            self.open.last_mut().unwrap_or(&mut self.top).1.nodes.push(sorted(node));
        }
    }

    fn finish(mut self) -> Node {
        self.close_while(|_| true);
        sorted(self.top.1)
    }
}

/// The slash that ends a stored key puts `a-b` before `a`.
fn sorted(mut node: Node) -> Node {
    node.nodes.sort_by(|one, other| one.key.cmp(&other.key));
    node
}
