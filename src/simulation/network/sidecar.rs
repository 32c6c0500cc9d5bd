//! A sidecar's side of a request.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Client, STEP};
use crate::{
    pinot::{Class, Failure, Sink},
    protocol::{FileSystem, Item, Overview, Query, Version, Writer},
    sidecar::sample,
    simulation::{
        disk::{Disk, File},
        story::Fault,
        world::EPOCH_MS,
    },
};

const SIDECAR_TIMEOUT: Duration = Duration::from_secs(2);

impl Client {
    pub(super) async fn ask_sidecar(
        &self,
        query: Query,
        sink: &mut dyn Sink,
    ) -> Result<(), Failure> {
        sleep(STEP).await;
        let has_no_pod = self.is_struck_by(Fault::Absent) || self.is_struck_by(Fault::Replaced);
        if self.is_struck_by(Fault::SidecarDead) || has_no_pod {
            return Err(Failure::new(Class::Unreachable, "connection refused"));
        } else if self.is_struck_by(Fault::SidecarRefusesToken) {
            return Err(Failure::new(
                Class::Unauthorized,
                "it refused the token (401)",
            ));
        } else if self.is_struck_by(Fault::SidecarFrozen) {
            sleep(SIDECAR_TIMEOUT).await;
            return Err(Failure::new(
                Class::TimedOut,
                "the request timed out after 2s",
            ));
        }
        let (overview, items) = self.sample(&query);
        // A check asks for fewer names than any look.
        let is_look = query.limit.is_none_or(|limit| limit >= 16);
        if is_look {
            self.note_shown(
                overview.now_ms,
                true,
                items.iter().any(|item| item.batch.is_some()),
            );
        }
        let delay = self.find(|fault| match fault {
            Fault::SidecarSlow(ms) => Some(Duration::from_millis(ms)),
            _ => None,
        });
        sleep(delay.unwrap_or_default()).await;
        sink.overview(overview)?;
        for item in items {
            if is_look && item.batch.is_none() {
                self.note_told(item.id.parse().unwrap(), item.read_ms);
            }
            let owned = Item {
                id: item.id,
                submitted_ms: item.submitted_ms,
                expires_ms: item.expires_ms,
                bytes: item.bytes,
                disk_bytes: item.disk_bytes,
                read_ms: item.read_ms,
                watched: item.watched,
                batch: item.batch,
                writer: Writer::clone(&item.writer),
            };
            sink.entry(owned.into());
        }
        Ok(())
    }

    /// What the sidecar's real index and sampling make of the directory that it watches.
    fn sample(&self, query: &Query) -> (Overview, Vec<Item<Arc<Writer>>>) {
        let elsewhere = self.find(|fault| match fault {
            Fault::SidecarElsewhere(responses) => Some(responses),
            _ => None,
        });
        let is_unreadable = self.is_struck_by(Fault::SidecarUnreadable);
        let world = &mut *self.world.lock();
        let (now_ms, file_system) = (world.now_ms(self.broker), world.story.file_system);
        let (is_old, age_ms) = (
            world.story.old_sidecars,
            world.story.sidecar_lag_ms.saturating_sub(500),
        );
        let since_ms = query.since_ms.filter(|_| !is_old);
        let ids = if is_old { &BTreeSet::new() } else { &query.ids };
        world.disk(self.broker).catch_up();
        let mut former = Disk::new();
        for id in 0..elsewhere.unwrap_or(0) {
            let file = File {
                owner: self.broker,
                table: "former",
                submitted_ms: EPOCH_MS / 2,
                expires_ms: EPOCH_MS / 2 + 1,
                read_ms: None,
                told_read_ms: None,
                disk: 12 << 10,
            };
            former.hold((self.broker as u64) << 32 | (id + 1), file);
        }
        let is_on_a_copy = world.has(self.broker, Fault::SidecarOnACopy);
        if is_on_a_copy {
            let all = world.disk(self.broker).responses.iter();
            all.filter(|(_, file)| file.submitted_ms < EPOCH_MS)
                .for_each(|(&id, file)| former.hold(id, file.clone()));
        }
        let disk = match elsewhere.is_some() || is_unreadable || is_on_a_copy {
            true => &former,
            false => &*world.disk(self.broker),
        };
        let overview = Overview {
            age_ms,
            version: (!is_old).then(Version::own),
            writing_bytes: disk.writing(),
            unreadable: is_unreadable.into(),
            file_system: file_system.map(|all| FileSystem {
                free_bytes: all.size_bytes.saturating_sub(disk.size()),
                free_inodes: all.inodes.saturating_sub(3 * disk.responses.len() as u64),
                ..all
            }),
            ..disk.index.overview(now_ms, since_ms).unwrap()
        };
        // Naming fewer than was asked for lets stores of a few hundred responses have batches.
        let limit = query
            .limit
            .map(|limit| if limit >= 1024 { limit - 960 } else { limit });
        (
            overview,
            sample(&disk.index, limit.unwrap_or(usize::MAX), ids),
        )
    }

    fn note_told(&self, id: u64, read_ms: Option<i64>) {
        let mut world = self.world.lock();
        let file = world.disk(self.broker).responses.get_mut(&id);
        if let Some(file) = file.filter(|file| file.owner == self.broker) {
            file.told_read_ms = read_ms;
        }
    }
}
