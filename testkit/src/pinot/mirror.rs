//! Keeps a simulated store on a real disk too, for a sidecar to read.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};

use super::routes::PORT;
use super::store::{Store, Stored};
use crate::cluster::scratch;

pub(super) struct Mirror {
    pub root: PathBuf,
    /// The submission time of each response that is on the disk.
    written: BTreeMap<u64, i64>,
}

impl Mirror {
    pub fn new() -> Self {
        let root = scratch();
        for name in ["data", "temp"] {
            fs::create_dir(root.join(name)).expect("a writable folder");
        }
        Self {
            root,
            written: BTreeMap::new(),
        }
    }

    /// It fails once the test has ended, and its files are being removed.
    pub fn follow(&mut self, store: &Store) -> io::Result<()> {
        let is_gone = |id: &u64, submitted: &mut i64| {
            (store.responses.get(id)).is_none_or(|stored| stored.submitted != *submitted)
        };
        for (id, _) in self.written.extract_if(.., is_gone) {
            fs::remove_dir_all(self.root.join(format!("data/{id}")))?;
        }
        for stored in store.responses.values() {
            if self.written.insert(stored.id, stored.submitted).is_none() {
                self.write(stored, &store.hosts[stored.owner])?;
            }
        }
        Ok(())
    }

    /// In the order in which Pinot does.
    fn write(&self, stored: &Stored, host: &str) -> io::Result<()> {
        let Stored {
            id,
            submitted,
            expires,
            bytes,
            tables,
            ..
        } = stored;
        let folder = self.root.join(format!("data/{id}"));
        fs::create_dir(&folder)?;
        let result = File::create(folder.join("resultTable.json"))?;
        fallocate(result, FallocateFlags::empty(), 0, (*bytes).max(1))?;
        let metadata = format!(
            r#"{{"requestId":"{id}","brokerId":"Broker_{host}_{PORT}","brokerHost":"{host}","brokerPort":{PORT},"submissionTimeMs":{submitted},"expirationTimeMs":{expires},"bytesWritten":{bytes},"tablesQueried":{tables}}}"#
        );
        let temporary = self.root.join(format!("temp/response_{id}_1"));
        fs::write(&temporary, metadata)?;
        fs::rename(temporary, folder.join("response.json"))
    }
}
