//! What a sidecar tells the operator.

/// What a sidecar says of its directory as a whole. Sizes are sizes on disk.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Overview {
    /// The sidecar's clock, in milliseconds since 1970.
    pub now_ms: i64,
    /// How long ago the sidecar last knew itself to be up to date.
    pub age_ms: u64,
    /// How many responses it holds, whichever broker wrote them.
    pub responses: u64,
    /// Whether the responses have more than one `brokerId`.
    pub several_brokers: bool,
    /// Whether the directory has more responses than `--max-responses`.
    pub truncated: bool,
    /// Writes in progress.
    pub writing_bytes: u64,
    /// Files that are no response, and have not changed for a minute.
    pub other_bytes: u64,
    pub other_inodes: u64,
    pub file_system: Option<FileSystem>,
}

/// The file system that holds the data directory. `inodes` is 0 if it has no limit on them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FileSystem {
    pub size_bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}
