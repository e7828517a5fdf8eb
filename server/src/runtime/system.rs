//! The real clock, tokio's runtimes and the system's threads.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use quorate_proto::THREAD_STACK_BYTES;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::{Executor, Job, Next, Priority, Stage, WriteJob};
use crate::background;

const CHUNK_BYTES: usize = 32 << 10;
const CHUNKS_AHEAD: usize = 8;

pub(super) struct System {
    pub home: Handle,
}

impl Executor for System {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        tokio::time::sleep_until(deadline.into()).boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_at_home(&self, task: BoxFuture<'static, ()>) {
        self.home.spawn(task);
    }

    fn spawn_blocking(&self, job: Job) {
        // One pool for all callers: each idle thread holds memory.
        self.home.spawn_blocking(job);
    }

    fn spawn_in_background(&self, name: &str, job: Job) -> io::Result<()> {
        background::spawn(name, job)
    }

    fn spawn_stage(
        &self,
        name: &'static str,
        priority: Priority,
        stage: Box<dyn Stage>,
        ended: oneshot::Sender<()>,
    ) -> io::Result<()> {
        let run = move || {
            if priority == Priority::Background {
                background::work_in_bursts();
            }
            run_to_end(stage);
            drop(ended);
        };
        thread::Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES).spawn(run).map(drop)
    }

    fn stream_from_background(&self, write: WriteJob) -> BoxStream<'static, io::Result<Bytes>> {
        let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
        let spawned = background::spawn("snapshot", move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(&sender));
            if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
                let _reader_gone = sender.blocking_send(Err(error));
            }
        });
        stream::iter(spawned.err().map(Err))
            .chain(stream::poll_fn(move |context| chunks.poll_recv(context)))
            .boxed()
    }

    fn preempts(&self) -> bool {
        false
    }
}

fn run_to_end(mut stage: Box<dyn Stage>) {
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let mut context = Context::from_waker(&waker);
    loop {
        match stage.step(&mut context, Instant::now()) {
            Next::Step => {}
            Next::Wait(None) => thread::park(),
            Next::Wait(Some(deadline)) => thread::park_timeout(deadline - Instant::now()),
            Next::End => return,
        }
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct ChunkWriter<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(chunk)));
        sent.map(|()| chunk.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
