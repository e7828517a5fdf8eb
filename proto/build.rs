use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use protox::prost_reflect::prost_types::{DescriptorProto, FileDescriptorSet};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut files = fs::read_dir("schema")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["schema"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    tonic_prost_build::configure()
        .build_server(false)
        .build_transport(false)
        .bytes(".")
        .extern_path(".etcdserverpb.NestedTxn", "crate::NestedTxn")
        .compile_fds(nest_txns_by_hand(descriptors))?;
    // Only quorate's own service has a generated server, so its file is written again.
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .compile_fds(protox::compile(["admin.proto"], ["schema"])?)?;
    Ok(())
}

/// Points the one recursive request field at `NestedTxn`, which has its own depth limit.
fn nest_txns_by_hand(mut descriptors: FileDescriptorSet) -> FileDescriptorSet {
    for messages in descriptors.file.iter_mut().map(|file| &mut file.message_type) {
        let Some(txn) = messages.iter().find(|message| message.name() == "TxnRequest") else {
            continue;
        };
        messages.push(DescriptorProto { name: Some("NestedTxn".into()), ..txn.clone() });
        for field in messages.iter_mut().flat_map(|message| &mut message.field) {
            if field.name() == "request_txn" {
                field.type_name = Some(".etcdserverpb.NestedTxn".into());
            }
        }
    }
    descriptors
}
