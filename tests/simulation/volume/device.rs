//! The tree of files and directories, and which changes to its names are durable.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::Path;

use quorate_wal::Fault;

use super::contents::Contents;

pub(super) type NodeId = u64;

const ROOT: NodeId = 0;

#[derive(Clone, Debug)]
pub(super) enum Node {
    File(Contents),
    Directory(Names),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    current: BTreeMap<String, NodeId>,
    synced: BTreeMap<String, NodeId>,
}

/// Gives a name to a node, or takes it away.
#[derive(Clone, Debug)]
struct Link {
    dir: NodeId,
    name: String,
    node: Option<NodeId>,
}

impl Link {
    fn apply_to(&self, names: &mut BTreeMap<String, NodeId>) {
        match self.node {
            Some(node) => names.insert(self.name.clone(), node),
            None => names.remove(&self.name),
        };
    }
}

#[derive(Clone, Debug)]
pub(super) struct Opened {
    pub node: NodeId,
    pub holds_lock: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Device {
    pub fault: Option<Fault>,
    /// How many changes and syncs there have been.
    pub steps: i64,
    pub full_at_step: Option<i64>,
    pub handles: BTreeMap<u64, Opened>,
    nodes: BTreeMap<NodeId, Node>,
    /// Oldest first. Each survives a power cut whole or not at all; a rename has two links.
    unsynced: Vec<Vec<Link>>,
    last_number: u64,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            fault: None,
            steps: 0,
            full_at_step: None,
            handles: BTreeMap::new(),
            nodes: [(ROOT, Node::Directory(Names::default()))].into(),
            unsynced: Vec::new(),
            last_number: ROOT,
        }
    }
}

impl Device {
    pub(super) fn copy(&self) -> Self {
        Self { fault: None, handles: BTreeMap::new(), ..self.clone() }
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Counts one change or sync, unless the power is gone.
    pub(super) fn step(&mut self) -> io::Result<()> {
        if let Some(Fault::StopAfter(left)) = &mut self.fault {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is gone"))?;
        }
        self.steps += 1;
        if self.full_at_step == Some(self.steps) {
            self.fault = Some(Fault::DiskFull);
        }
        Ok(())
    }

    pub(super) fn has_room(&self) -> bool {
        self.fault != Some(Fault::DiskFull)
    }

    pub(super) fn find(&self, path: &Path) -> io::Result<NodeId> {
        let mut names =
            path.to_str().expect("paths are text").split('/').filter(|it| !it.is_empty());
        names.try_fold(ROOT, |dir, name| {
            self.names(dir)?.current.get(name).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    pub(super) fn file(&mut self, id: NodeId) -> io::Result<&mut Contents> {
        match self.nodes.get_mut(&id) {
            Some(Node::File(contents)) => Ok(contents),
            _ => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<impl Iterator<Item = &String>> {
        Ok(self.names(self.find(dir)?)?.current.keys())
    }

    pub(super) fn create(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if matches!(node, Node::Directory(_)) && !self.has_room() {
            return Err(ErrorKind::StorageFull.into());
        }
        let id = self.next_number();
        self.change_names(vec![self.link(path, Some(id))?])?;
        self.nodes.insert(id, node);
        Ok(())
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if self.list(to).is_ok_and(|mut names| names.next().is_some()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.change_names(vec![self.link(from, None)?, self.link(to, Some(self.find(from)?))?])
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.change_names(vec![self.link(path, None)?])
    }

    pub(super) fn sync(&mut self, id: NodeId) -> io::Result<()> {
        self.step()?;
        if self.fault == Some(Fault::SyncFails) {
            return Err(io::Error::other("the device failed"));
        }
        if let Ok(contents) = self.file(id) {
            contents.sync();
            return Ok(());
        }
        let is_in_dir = |links: &mut Vec<Link>| links.iter().any(|link| link.dir == id);
        let links: Vec<_> = self.unsynced.extract_if(.., is_in_dir).flatten().collect();
        links.iter().for_each(|link| link.apply_to(&mut self.names_mut(link.dir).synced));
        if links.iter().any(|link| link.node.is_none()) {
            self.free_unreachable();
        }
        Ok(())
    }

    pub(super) fn crash(&mut self, mut survives: impl FnMut() -> bool) {
        self.fault = None;
        self.handles.clear();
        for link in std::mem::take(&mut self.unsynced).into_iter().filter(|_| survives()).flatten()
        {
            link.apply_to(&mut self.names_mut(link.dir).synced);
        }
        for node in self.nodes.values_mut() {
            match node {
                Node::File(contents) => contents.crash(&mut survives),
                Node::Directory(names) if names.current == names.synced => {}
                Node::Directory(names) => names.current = names.synced.clone(),
            }
        }
        self.free_unreachable();
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn names(&self, dir: NodeId) -> io::Result<&Names> {
        match &self.nodes[&dir] {
            Node::Directory(names) => Ok(names),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn names_mut(&mut self, dir: NodeId) -> &mut Names {
        let Some(Node::Directory(names)) = self.nodes.get_mut(&dir) else {
            unreachable!("a link keeps its directory");
        };
        names
    }

    fn link(&self, path: &Path, node: Option<NodeId>) -> io::Result<Link> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let dir = self.find(parent)?;
        self.names(dir).map(|_| Link { dir, name: name.to_string_lossy().into(), node })
    }

    fn change_names(&mut self, links: Vec<Link>) -> io::Result<()> {
        self.step()?;
        links.iter().for_each(|link| link.apply_to(&mut self.names_mut(link.dir).current));
        self.unsynced.push(links);
        Ok(())
    }

    /// Frees each node that is not open, and that no power cut could bring back.
    fn free_unreachable(&mut self) {
        let linked = self.unsynced.iter().flatten().flat_map(|link| [Some(link.dir), link.node]);
        let open = self.handles.values().map(|opened| opened.node);
        let mut to_visit: Vec<_> = linked.flatten().chain(open).chain([ROOT]).collect();
        let mut reached = BTreeSet::new();
        while let Some(id) = to_visit.pop() {
            if reached.insert(id)
                && let Ok(names) = self.names(id)
            {
                to_visit.extend(names.synced.values());
            }
        }
        self.nodes.retain(|id, _| reached.contains(id));
    }
}
