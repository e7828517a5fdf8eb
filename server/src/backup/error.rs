use super::name::Name;
use super::store::StoreError;
use crate::disk::DiskError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArchiveError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Other objects may stand in for it.
    #[error("{object} {cause}")]
    Damaged { object: Box<Name>, cause: String },
    #[error("{} and {} hold different entries: two clusters wrote to this timeline", .0[0], .0[1])]
    Forked(Box<[Name; 2]>),
    #[error("the archive is encrypted; name the file with its private key in --backup-identity")]
    NoKey,
    #[error(
        "no key in --backup-identity opens {0}; give the private key of a --backup-recipient that \
         the member had then"
    )]
    WrongKey(Box<Name>),
    #[error("the archive has format {0}, which a newer release of quorate wrote; use that release")]
    Newer(u32),
    /// What was asked for is not in the archive.
    #[error("{0}")]
    Outside(String),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{0}")]
    Other(String),
}

impl ArchiveError {
    pub(super) fn damaged(object: &Name, cause: impl ToString) -> Self {
        Self::Damaged { object: Box::new(*object), cause: cause.to_string() }
    }

    /// The objects that cannot be trusted.
    pub(super) fn culprits(&self) -> &[Name] {
        match self {
            Self::Damaged { object, .. } => std::slice::from_ref(object),
            Self::Forked(objects) => &objects[..],
            _ => &[],
        }
    }

    pub(super) fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}
