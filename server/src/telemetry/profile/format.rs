//! The part of pprof's `profile.proto` that a CPU profile needs. The pprof crate's own encoder would
//! bring a second prost, and its code generator.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::SystemTime;

use flate2::write::GzEncoder;
use pprof::{Frames, Symbol, UnresolvedReport};
use prost::Message;

const MAPPING_ID: u64 = 1;

/// Fields that hold text are indexes into `strings`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_ids: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    file_name: i64,
    /// Keeps the reader from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

/// It has no system name: given an equal one, the reader takes `<T as Trait>` for C++ and cuts it.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: HashMap<String, i64>,
    /// By the function's name. Each function has one location, with the same ID.
    locations: HashMap<i64, u64>,
}

pub(super) fn encode(UnresolvedReport { data, timing }: UnresolvedReport) -> io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.string("");
    let count = builder.value_type("samples", "count");
    let cpu = builder.value_type("cpu", "nanoseconds");
    let period = 1_000_000_000 / i64::from(timing.frequency);
    let mut by_address = HashMap::new();
    for (stack, samples) in data {
        let mut location_ids = Vec::new();
        for frame in &stack.frames {
            location_ids.extend(&*by_address.entry(frame.ip).or_insert_with(|| {
                // pprof looks up only whole stacks, and remembers nothing.
                let mut alone = stack.clone();
                alone.frames = [frame.clone()].into_iter().collect();
                builder.locations_of(&alone.into())
            }));
        }
        let thread = String::from_utf8_lossy(&stack.thread_name[..stack.thread_name_length]);
        let labels = vec![Label { key: builder.string("thread"), text: builder.string(&thread) }];
        let values = vec![samples as i64, samples as i64 * period];
        builder.profile.samples.push(Sample { location_ids, values, labels });
    }
    let file_name = builder.string("quorate");
    let began = timing.start_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let profile = Profile {
        sample_types: vec![count, cpu],
        mappings: vec![Mapping { id: MAPPING_ID, file_name, has_functions: true }],
        time_nanos: began.as_nanos() as i64,
        duration_nanos: timing.duration.as_nanos() as i64,
        period_type: Some(cpu),
        period,
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    compressed.write_all(&profile.encode_to_vec())?;
    compressed.finish()
}

impl Builder {
    /// Several for one address, where debug information tells of inlined functions.
    fn locations_of(&mut self, stack: &Frames) -> Vec<u64> {
        stack.frames.iter().flatten().map(Symbol::name).map(|name| self.location(&name)).collect()
    }

    fn location(&mut self, function: &str) -> u64 {
        let name = self.string(function);
        let Profile { functions, locations, .. } = &mut self.profile;
        *self.locations.entry(name).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(Function { id, name });
            let lines = vec![Line { function_id: id }];
            locations.push(Location { id, mapping_id: MAPPING_ID, lines });
            id
        })
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.strings.push(text.into());
            self.profile.strings.len() as i64 - 1
        })
    }
}
