//! The part of `protobuf-build` that raft-proto's build script calls, on protox instead of protoc.

use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message as _;
use protobuf::Message as _;
use protobuf::descriptor::FileDescriptorSet;

#[derive(Default)]
pub struct Builder {
    source_dir: PathBuf,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn search_dir_for_protos(&mut self, dir: &str) -> &mut Self {
        self.source_dir = dir.into();
        self
    }

    pub fn includes(&mut self, _dirs: &[String]) -> &mut Self {
        self
    }

    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    pub fn generate(&self) {
        let out = Path::new(&env::var("OUT_DIR").expect("run by cargo")).join("protos");
        fs::create_dir_all(&out).expect("create the output directory");
        // The one import only declares the option that `customize` sets below.
        fs::write(
            out.join("rustproto.proto"),
            "syntax = 'proto2'; package rustproto; import 'google/protobuf/descriptor.proto';
             extend google.protobuf.FileOptions { optional bool carllerche_bytes_for_bytes_all = 17011; }",
        )
        .expect("write the option file");
        let set = protox::compile(["eraftpb.proto"], [&self.source_dir, &out]).expect("compile");
        let set = FileDescriptorSet::parse_from_bytes(&set.encode_to_vec()).expect("descriptors");
        let customize = protobuf_codegen::Customize {
            carllerche_bytes_for_bytes: Some(true),
            ..Default::default()
        };
        let files = ["eraftpb.proto".to_owned()];
        protobuf_codegen::gen_and_write(set.get_file(), &files, &out, &customize)
            .expect("generate");
        fs::write(out.join("mod.rs"), "pub mod eraftpb;\n").expect("write the module list");
    }
}
