//! The member that a restore makes: its flags, and its directory, which appears whole or not at all.

use std::collections::BTreeSet;
use std::sync::Arc;

use quorate_proto::MemberInfo;
use quorate_wal::Metadata;

use super::temporary::Temporary;
use crate::bootstrap::stored;
use crate::config::{self, ConfigError, Flag, Group, Kind, Values};
use crate::disk::{DataDir, DirSettings, DiskError, FreshStore, Layout};
use crate::net::BoxError;
use crate::replica::ids;
use crate::state::{State, View};

pub(super) const FLAGS: Group = Group {
    title: "Member",
    flags: &[
        Flag::new("name", Kind::Text, "default", "This member's name."),
        Flag::new(
            "data-dir",
            Kind::Path,
            "",
            "Where to restore to; <name>.etcd by default. It may exist, but not hold a member.",
        ),
        Flag::new("wal-dir", Kind::Path, "", "A separate directory for the log."),
        Flag::new("backend", Kind::Choice(&["redb", "sled"]), "redb", "The checkpoint engine."),
        Flag::new(
            "initial-advertise-peer-urls",
            Kind::Urls,
            "http://localhost:2380",
            "This member's peer URLs.",
        ),
        Flag::new(
            "initial-cluster",
            Kind::Text,
            "",
            "Every member as name=URL; this one alone by default.",
        ),
        Flag::new(
            "initial-cluster-token",
            Kind::Text,
            "etcd-cluster",
            "Makes the new cluster's IDs unique.",
        ),
    ],
};

pub(super) struct NewMember {
    pub owner: Metadata,
    pub layout: Layout,
    founders: Vec<MemberInfo>,
    settings: DirSettings,
}

/// The directory in which a member is put together. Dropping it removes all that was made.
pub(super) struct Site<'a> {
    member: &'a NewMember,
    staging: Temporary,
    made: Vec<Temporary>,
    /// These two go last, so that the locks are held while the others are removed.
    pub dir: Arc<DataDir>,
    _target: Arc<DataDir>,
}

impl NewMember {
    /// Checks the flags and the directory, and changes nothing.
    pub(super) fn plan(values: &Values) -> Result<Self, BoxError> {
        let (owner, founders) = new_cluster(values)?;
        let settings = DirSettings {
            data_dir: values
                .path("data-dir")
                .unwrap_or_else(|| (values.text("name") + ".etcd").into()),
            wal_dir: values.path("wal-dir"),
            backend: Some(values.text("backend").parse()?),
            ..DirSettings::default()
        };
        let layout = settings.layout();
        refuse_a_member(&layout)?;
        Ok(Self { owner, layout, founders, settings })
    }

    pub(super) fn begin(&self) -> Result<Site<'_>, BoxError> {
        let Self { layout, settings, .. } = self;
        let inner =
            [layout.values(), layout.checkpoints(), layout.notes(), layout.etcd_snapshots()];
        let outer = [layout.wal.clone(), layout.member(), layout.root.clone()];
        let new: Vec<_> =
            inner.into_iter().chain(outer).filter(|it| it.symlink_metadata().is_err()).collect();
        let target = DataDir::open(settings)?;
        refuse_a_member(layout)?;
        let made = new.into_iter().map(Temporary::new).collect::<Result<_, _>>()?;
        let staging = Temporary::new(layout.restoring())?;
        layout.volume.remove(staging.path())?;
        layout.volume.create_dir(staging.path())?;
        // One that is there may be a link or a mount, or hold the log's directory or the user's files.
        let dir = match layout.member().symlink_metadata() {
            Ok(_) => target.clone(),
            Err(_) => target.staged_in(staging.path(), settings.wal_dir.as_deref())?,
        };
        Ok(Site { member: self, staging, made, dir, _target: target })
    }
}

impl Site<'_> {
    pub(super) fn finish(
        self,
        state: State,
        build: impl FnOnce(&DataDir, &View) -> Result<FreshStore, DiskError>,
    ) -> Result<(), DiskError> {
        let NewMember { owner, layout, founders, .. } = self.member;
        let founding =
            stored::Restoration::prepare(self.dir.clone(), state, build, *owner, founders)?;
        Temporary::keep_after(self.made, || {
            founding.finish()?;
            let built = self.dir.layout.member();
            if built == layout.member() {
                Ok(())
            } else {
                layout.volume.rename(&built, &layout.member())
            }
        })?;
        drop(self.staging);
        Ok(())
    }
}

fn new_cluster(values: &Values) -> Result<(Metadata, Vec<MemberInfo>), ConfigError> {
    let (name, urls) = (values.text("name"), values.urls("initial-advertise-peer-urls"));
    let usage = |reason: String| ConfigError::Usage(format!("--initial-cluster: {reason}"));
    let cluster = match values.optional_text("initial-cluster") {
        Some(text) => config::parse_initial_cluster(&text).map_err(usage)?,
        None if urls.is_empty() => return Err(usage("no member is listed".into())),
        None => [(name.clone(), urls.clone())].into(),
    };
    let listed = cluster.get(&name).ok_or_else(|| usage(format!("it lacks --name {name:?}")))?;
    let as_set = |urls: &[_]| urls.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
    if values.is_given("initial-advertise-peer-urls") && as_set(listed) != as_set(&urls) {
        return Err(usage(format!(
            "it gives {name:?} the URLs {:?}, but --initial-advertise-peer-urls gives {:?}",
            as_set(listed),
            as_set(&urls)
        )));
    }
    let token = values.text("initial-cluster-token");
    let founders = ids::founders(&cluster, &token);
    let cluster_id = ids::cluster_id(founders.iter().map(|founder| founder.id));
    Ok((Metadata { member_id: ids::member_id(listed, &token), cluster_id }, founders))
}

fn refuse_a_member(layout: &Layout) -> Result<(), BoxError> {
    let holder = match layout.existing_log()? {
        Some(_) => &layout.wal,
        None if stored::check_unused(layout).is_err() => &layout.root,
        None => return Ok(()),
    };
    Err(format!(
        "{} already holds a member's data, which a restore never overwrites; move it aside, or \
         choose another directory",
        holder.display()
    )
    .into())
}
