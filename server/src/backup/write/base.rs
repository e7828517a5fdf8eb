//! Uploads a base: the snapshot that quorate members send each other, cut into parts.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::TryStreamExt;
use prost::Message;

use super::{Context, Shared};
use crate::background;
use crate::backup::bodies::Base;
use crate::backup::name::{Kind, Name};
use crate::backup::{ArchiveError, seal};
use crate::disk::transfer;

/// The view keeps old records alive, so a base waits out a hiccup but not an outage.
const ATTEMPTS_PER_PART: u32 = 3;
const PART_REST: Duration = Duration::from_millis(500);

/// After a failure, `unclaimed` has the parts that no base will ever name.
pub(super) async fn take(
    context: &Context,
    standing: &Shared,
    unclaimed: &mut Vec<Name>,
) -> Result<Name, ArchiveError> {
    let Context { runtime, log, uploader, settings, .. } = context;
    uploader.check_encryption(&standing.lock())?;
    let (view, place) = log.view().await?;
    let timeline = standing.lock().timeline;
    let stem = uploader.name(timeline, place, Kind::Part { number: 0 });

    let hashed = view.clone();
    let hash =
        runtime.in_background("backup-hash", move || hashed.hash_for_archive(background::give_way));
    let hash = hash.await.map_err(ArchiveError::other)?;

    let source = log.source.clone();
    let write = move |out: &mut dyn std::io::Write| {
        // Segments are copied as they are, and nobody reads a base until it is needed. A value that
        // is found damaged here goes from memory instead, or fails the base until it is mended.
        let mut scratch = Vec::new();
        for record in view.retained_records(background::give_way) {
            record.verify(&mut scratch).unwrap_or_else(|_| source.report_damage(record.clone()));
        }
        transfer::write(&view, &BTreeMap::new(), out)
    };
    let (mut snapshot, mut parts) = (runtime.stream_from_background(Box::new(write)), 0);
    let mut has_ended = false;
    while !has_ended {
        let mut body = Vec::new();
        while body.len() < settings.object_bytes && !has_ended {
            match snapshot.try_next().await.map_err(ArchiveError::other)? {
                Some(piece) => body.extend_from_slice(&piece),
                None => has_ended = true,
            }
        }
        let part = *unclaimed.push_mut(Name { kind: Kind::Part { number: parts }, ..stem });
        upload(context, part, body).await?;
        parts += 1;
    }

    // A start goes on from the newest base, and would leave out any entries before it.
    context.wait_for_chunks(standing, place.index).await;
    let name =
        Name { kind: Kind::Base { parts, keys: seal::tag_of(&settings.recipients) }, ..stem };
    // From here on the base may appear, even if its upload seems to fail.
    unclaimed.clear();
    upload(context, name, Base { hash }.encode_to_vec()).await.map(|()| name)
}

async fn upload(context: &Context, name: Name, body: Vec<u8>) -> Result<(), ArchiveError> {
    let sealed = context.uploader.seal(name, move |out| out.extend(body)).await?;
    for _ in 1..ATTEMPTS_PER_PART {
        if context.uploader.send(name, sealed.clone()).await.is_ok() {
            return Ok(());
        }
        context.rest(PART_REST).await;
    }
    context.uploader.send(name, sealed).await
}
