//! A broker's side of each request.
//!
//! It works on a request in a task of its own, so giving up on one does not undo it.

use std::time::Duration;

use tokio::time::sleep;

use super::{Client, REQUEST_TIMEOUT, SECOND, STEP};
use crate::{
    guard::simulation::{
        disk::File,
        story::Fault,
        world::{Deleted, Role},
    },
    pinot::{Class, Deletion, Entry, Failure, ResponseId},
};

impl Client {
    /// Waits until the broker gets to a request, and for `work` more.
    pub(super) async fn arrive(&self, work: Duration) -> Result<(), Failure> {
        let restarts = self.world.lock().brokers[self.broker].restarts;
        let is_gone = || {
            let world = self.world.lock();
            world.is_down(self.broker) || world.brokers[self.broker].restarts != restarts
        };
        let delay = self.find(|fault| match fault {
            Fault::Slow(ms) => Some(Duration::from_millis(ms)),
            _ => None,
        });
        let mut left = work + delay.unwrap_or_default();
        while !is_gone() && (!left.is_zero() || self.is_struck_by(Fault::Frozen)) {
            let step = if left.is_zero() {
                SECOND
            } else {
                left.min(SECOND)
            };
            sleep(step).await;
            left = left.saturating_sub(step);
        }
        if is_gone() {
            sleep(STEP / 3).await;
            return Err(Failure::new(Class::Unreachable, "connection refused"));
        }
        match self.is_struck_by(Fault::RefusesLogin) || self.token != self.world.lock().token() {
            true => Err(Failure::new(
                Class::Unauthorized,
                "it refused the credentials (401)",
            )),
            false => Ok(()),
        }
    }

    pub(super) async fn build_list(self) -> Result<Vec<Entry>, Failure> {
        let (began, removals) = {
            let mut world = self.world.lock();
            (world.time(), world.disk(self.broker).removals)
        };
        let work = self.find(|fault| match fault {
            Fault::SlowList(seconds) | Fault::FailingList(seconds) => Some(SECOND * seconds as u32),
            _ => None,
        });
        let is_failing = self
            .find(|fault| matches!(fault, Fault::FailingList(_)).then_some(()))
            .is_some();
        let arrived = self.arrive(work.unwrap_or(4 * STEP)).await;
        let world = &mut *self.world.lock();
        let ended = world.time();
        if self.role == Role::Guard {
            world.brokers[self.broker].lists.push(began..ended);
        }
        arrived?;
        if world.has(self.broker, Fault::OutOfHeap) {
            return Err(Failure::new(Class::OutOfHeap, "Java heap space"));
        }
        let disk = world.disk(self.broker);
        if is_failing {
            return Err(Failure::new(Class::ServerError, "HTTP 500"));
        } else if disk.removals > removals {
            return Err(Failure::new(
                Class::MissingFile(disk.removals),
                "no such file",
            ));
        }
        let own = disk
            .responses
            .iter()
            .filter(|(_, file)| file.owner == self.broker);
        let entry = |(id, file): (&u64, &File)| {
            let stored = file.as_stored();
            Entry {
                id: ResponseId::parse(&id.to_string()),
                submitted_ms: Some(stored.submitted_ms),
                expires_ms: Some(stored.expires_ms),
                bytes: Some(stored.bytes),
                broker: stored.writer.broker,
                broker_host: stored.writer.host,
                tables: stored.writer.tables,
                ..Entry::default()
            }
        };
        Ok(own.map(entry).collect())
    }

    /// The broker's side of a delete.
    pub(super) async fn carry_out(self, id: u64, verdict: Result<(), String>) -> Deletion {
        let sent = self.world.lock().time();
        let work = self.find(|fault| match fault {
            Fault::SlowDeletes(seconds) => Some(SECOND * seconds as u32),
            Fault::HungDelete if id as u32 == 1 => Some(2 * REQUEST_TIMEOUT),
            _ => None,
        });
        let is_hung = self.is_struck_by(Fault::HungDelete) && id as u32 == 1;
        {
            let world = &mut *self.world.lock();
            let store = world.store_of(self.broker);
            let is_slow = work.is_some() || world.has(self.broker, Fault::Frozen);
            let size = world.disks[store].responses.get(&id).map(|it| it.disk);
            world.stores[store].failed.insert(id);
            world.stores[store]
                .unanswered
                .extend(size.filter(|_| is_slow).map(|size| (id, size)));
        }
        let arrived = self.arrive(work.unwrap_or(STEP)).await;
        let lie = self.find(|fault| match fault {
            Fault::Lies(200) => Some(Deletion::Deleted),
            Fault::LiesAboutOne if id as u32 == 1 => Some(Deletion::Deleted),
            Fault::Lies(_) => Some(Deletion::Gone),
            _ => None,
        });
        let world = &mut *self.world.lock();
        let (store, time) = (world.store_of(self.broker), world.time());
        let is_answered = time - sent < REQUEST_TIMEOUT;
        if !is_answered || matches!(&arrived, Err(it) if it.class == Class::Unreachable) {
            world.unanswered.push(self.role);
        } else if lie.is_some() {
            world.lies.insert((self.role, id), time);
        }
        let answer = match (arrived, lie) {
            (Err(failure), _) => Deletion::Failed(failure),
            _ if is_hung || world.has(self.broker, Fault::FailingDeletes) => {
                // One that fails again after others have worked looks like a bad response.
                let (log, file) = (
                    &mut world.stores[store],
                    world.disks[store].responses.get(&id),
                );
                let suspect = file.filter(|_| log.outlived.contains(&id));
                log.unanswered.extend(suspect.map(|file| (id, file.disk)));
                Deletion::Failed(Failure::new(Class::ServerError, "Read-only file system"))
            }
            (Ok(()), Some(lie)) => {
                // Until a listing has shown the lie, it looks like a delete that works.
                let log = &mut world.brokers[self.broker];
                if self.role == Role::Guard
                    && log.lie_shown.is_some_and(|shown| time < shown + 5 * SECOND)
                {
                    log.requests.push(time);
                }
                return lie;
            }
            (Ok(()), None) => match world.disks[store].remove(id) {
                Some(file) => {
                    let log = &mut world.stores[store];
                    log.failed.remove(&id);
                    log.outlived.clone_from(&log.failed);
                    world
                        .wrongs
                        .extend(verdict.err().map(|why| format!("at {sent:?}, {why}")));
                    world.deleted.push(Deleted {
                        time,
                        role: self.role,
                        id,
                        file,
                        is_answered,
                    });
                    return Deletion::Deleted;
                }
                None => Deletion::Gone,
            },
        };
        if self.role == Role::Guard {
            world.brokers[self.broker].requests.push(time);
        }
        answer
    }
}
