//! The command line, on the real binary.

mod advice;
mod doctor;
mod lagging;
mod memory;
mod remote;
mod usage;

use std::process::Command;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn quorate(args: &[&str]) -> Outcome {
    run(quorate_harness::command(QUORATE).args(args))
}
