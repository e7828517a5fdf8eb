//! A YAML document as a tree whose scalars stay as typed: `name: 007` is not the number 7.

use std::collections::HashMap;
use std::rc::Rc;
use std::str::Chars;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const MAX_DEPTH: usize = 16;
/// Counts what aliases expand to, so that a small file cannot describe a huge tree.
const MAX_NODES: usize = 10_000;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {reason}")]
pub(super) struct YamlError {
    line: usize,
    reason: String,
}

#[derive(Clone)]
pub(super) enum Node {
    Empty,
    Scalar(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Node,
}

/// The one document in `text`.
pub(super) fn parse(text: &str) -> Result<Node, YamlError> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: HashMap::new(), nodes: 0, line: 1 };
    let mut document = Node::Empty;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(document),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            event => match (reader.node(event, 0)?, &document) {
                (Node::Empty, _) => {}
                (node, Node::Empty) => document = node,
                _ => {
                    return Err(
                        reader.error("there is a second document; remove the `---` above it")
                    );
                }
            },
        }
    }
}

struct Reader<'a> {
    parser: Parser<Chars<'a>>,
    /// Each anchored node, with the number of nodes in it.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
    line: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, YamlError> {
        let (event, place) = self.parser.next_token().map_err(|error| YamlError {
            line: error.marker().line(),
            reason: format!("this is not YAML: {}", error.info()),
        })?;
        self.line = place.line();
        Ok(event)
    }

    fn error(&self, reason: &str) -> YamlError {
        YamlError { line: self.line, reason: reason.into() }
    }

    fn node(&mut self, start: Event, depth: usize) -> Result<Node, YamlError> {
        let nodes_before = self.nodes;
        self.nodes += 1;
        if depth > MAX_DEPTH {
            return Err(self.error("the nesting is too deep"));
        }
        let (node, anchor) = match start {
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) if is_null(&text) => {
                (Node::Empty, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Node::Scalar(text.into()), anchor),
            Event::SequenceStart(anchor, _) => (self.list(depth + 1)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth + 1)?, anchor),
            Event::Alias(anchor) => {
                let known = self.anchors.get(&anchor).cloned();
                let (node, size) = known.ok_or_else(|| self.error("an alias refers to itself"))?;
                self.nodes += size;
                (node, 0)
            }
            _ => return Err(self.error("a value is missing")),
        };
        if self.nodes > MAX_NODES {
            return Err(self.error("there are too many values"));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - nodes_before));
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Node, YamlError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Node::List(items.into())),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Node, YamlError> {
        let (mut merged, mut own) = (Vec::<Entry>::new(), Vec::<Entry>::new());
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                event => self.node(event, depth)?,
            };
            let Node::Scalar(key) = key else { return Err(self.error("a key must be a name")) };
            let (line, start) = (self.line, self.next()?);
            match (&*key, self.node(start, depth)?) {
                ("<<", Node::List(maps)) => {
                    maps.iter().try_for_each(|map| self.merge(&mut merged, map))?
                }
                ("<<", map) => self.merge(&mut merged, &map)?,
                (_, value) => own.push(Entry { key, line, value }),
            }
        }
        merged.retain(|entry| own.iter().all(|other| other.key != entry.key));
        Ok(Node::Map(merged.into_iter().chain(own).collect()))
    }

    /// Of several merged maps, the first to have a key wins.
    fn merge(&self, merged: &mut Vec<Entry>, map: &Node) -> Result<(), YamlError> {
        let Node::Map(entries) = map else { return Err(self.error("`<<` can merge only maps")) };
        for entry in entries.iter() {
            if merged.iter().all(|other| other.key != entry.key) {
                merged.push(entry.clone());
            }
        }
        Ok(())
    }
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}
