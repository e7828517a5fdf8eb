//! Keys and leases on real processes, through crashes and bad input.

mod bad_input;
mod compaction;
mod crashes;
mod keys;
mod leases;
mod startup;

use quorate_harness::Status;
use quorate_proto::RpcError;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// Makes a module of two tests from an `async fn(backend_flag: &str)`.
macro_rules! on_both_backends {
    ($test:ident) => {
        mod $test {
            #[tokio::test]
            async fn redb() {
                super::$test("--backend=redb").await;
            }

            #[tokio::test]
            async fn sled() {
                super::$test("--backend=sled").await;
            }
        }
    };
}
use on_both_backends;

#[track_caller]
fn assert_refused<T>(outcome: Result<T, Status>, expected: RpcError) {
    let Err(status) = outcome else { panic!("succeeded instead of: {expected}") };
    assert_eq!((status.code(), status.message()), (expected.code, &*expected.message));
}
