//! An object store that is slow, goes away, and loses its replies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::backup::store::{Store, StoreError};
use crate::simulation::scheduler::Clock;

pub(in crate::simulation) struct SimulatedStore {
    clock: Clock,
    objects: Mutex<BTreeMap<String, Bytes>>,
    /// Also those that have been deleted.
    pub(super) ever_put: Mutex<BTreeSet<String>>,
    is_down: AtomicBool,
    most_millis: AtomicU64,
}

const CALM_MILLIS: u64 = 10;

impl SimulatedStore {
    pub(in crate::simulation) fn new(clock: Clock) -> Self {
        let (objects, ever_put, is_down) = Default::default();
        Self { clock, objects, ever_put, is_down, most_millis: CALM_MILLIS.into() }
    }

    /// Says what it does now.
    pub(in crate::simulation) fn change_weather(&self) -> &'static str {
        let (is_down, most_millis, what) = match self.clock.pick(0..4) {
            0 => (true, CALM_MILLIS, "the store is down"),
            1 => (false, 1500, "the store is slow"),
            _ => (false, CALM_MILLIS, "the store is well"),
        };
        self.is_down.store(is_down, Relaxed);
        self.most_millis.store(most_millis, Relaxed);
        what
    }

    pub(super) fn mend(&self) {
        self.is_down.store(false, Relaxed);
        self.most_millis.store(CALM_MILLIS, Relaxed);
    }

    /// As it is now, for a check that the writers must not disturb.
    pub(super) fn frozen(&self) -> Self {
        Self {
            objects: self.objects.lock().clone().into(),
            most_millis: 0.into(),
            ..Self::new(self.clock.clone())
        }
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.objects.lock().contains_key(path)
    }

    /// A call may fail before it takes effect, or after.
    async fn call<T>(
        &self,
        effect: impl FnOnce(&mut BTreeMap<String, Bytes>) -> T,
    ) -> Result<T, StoreError> {
        self.travel().await?;
        let result = effect(&mut self.objects.lock());
        self.travel().await.map(|()| result)
    }

    async fn travel(&self) -> Result<(), StoreError> {
        if let most @ 1.. = self.most_millis.load(Relaxed) {
            self.clock.nap(most).await;
        }
        if self.is_down.load(Relaxed) {
            Err(StoreError("the store is down".into()))
        } else {
            Ok(())
        }
    }
}

fn inside<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

#[async_trait]
impl Store for SimulatedStore {
    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), StoreError> {
        self.call(|objects| {
            self.ever_put.lock().insert(path.into());
            let replaced = objects.insert(path.into(), bytes.clone());
            assert!(replaced.is_none_or(|old| old == bytes), "{path} was changed");
        })
        .await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>, StoreError> {
        self.call(|objects| objects.get(path).cloned()).await
    }

    async fn list(&self, folder: &str, after: &str) -> Result<Vec<(String, u64)>, StoreError> {
        self.call(|objects| {
            let listed = objects
                .iter()
                .filter(|(path, _)| inside(folder, path).is_some() && path.as_str() > after);
            listed.rev().map(|(path, bytes)| (path.clone(), bytes.len() as u64)).collect()
        })
        .await
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        self.call(|objects| {
            let names =
                objects.keys().filter_map(|path| Some(inside(folder, path)?.split_once('/')?.0));
            names.collect::<BTreeSet<_>>().into_iter().map(String::from).collect()
        })
        .await
    }

    async fn delete(&self, paths: Vec<String>) -> Result<(), StoreError> {
        for few in paths.chunks(8) {
            self.call(|objects| few.iter().for_each(|path| drop(objects.remove(path)))).await?;
        }
        Ok(())
    }
}
