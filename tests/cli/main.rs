//! The command line, on the real binary.
