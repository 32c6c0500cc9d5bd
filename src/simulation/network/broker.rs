//! A broker's side of each request.
//!
//! It works on a request in a task of its own, so giving up on one does not undo it.

use std::time::Duration;

use tokio::time::sleep;

use super::{Client, REQUEST_TIMEOUT, SECOND, STEP};
use crate::{
    pinot::{Class, Deletion, Entry, Failure, ResponseId},
    simulation::{
        disk::File,
        story::Fault,
        world::{Deleted, Role},
    },
};

impl Client {
    /// Waits until the broker gets to a request, and for `work` more.
    pub(super) async fn arrive(&self, work: Duration) -> Result<(), Failure> {
        let restarts = self.world.lock().brokers[self.broker].restarts;
        let is_gone =
            || self.is_down() || self.world.lock().brokers[self.broker].restarts != restarts;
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
            return Err(self.outage());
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
        if !matches!(&arrived, Err(it) if it.class.is_unreachable()) || ended - began > STEP {
            world.brokers[self.broker].lists.push(began..ended);
        }
        arrived?;
        let is_racing = world.has(self.broker, Fault::RacingList);
        if world.has(self.broker, Fault::OutOfHeap) {
            return Err(Failure::new(Class::OutOfHeap, "Java heap space"));
        }
        let disk = world.disk(self.broker);
        if is_failing {
            return Err(Failure::new(Class::ServerError, "HTTP 500"));
        } else if is_racing || disk.removals > removals {
            return Err(Failure::new(
                Class::MissingFile(ended.as_millis() as u64),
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

    /// How this response's delete fails, if it is stuck.
    fn stuck(&self, id: u64) -> Option<Class> {
        self.find(|fault| match fault {
            Fault::Stuck(first, class) if u64::from(id as u32) <= first => Some(class),
            _ => None,
        })
    }

    /// The answer to a delete that leaves its response where it is.
    fn refusal(&self, id: u64) -> Option<Deletion> {
        let dice = self.world.lock().rng.u8(..100);
        let failed = |class, message| Some(Deletion::Failed(Failure::new(class, message)));
        let stuck = self
            .stuck(id)
            .and_then(|class| failed(class, "it is stuck"));
        stuck.or_else(|| {
            self.find(|fault| match fault {
                Fault::FailingDeletes => failed(Class::ServerError, "Read-only file system"),
                Fault::RefusesDeletes => failed(Class::Unauthorized, "it denied access (403)"),
                Fault::Overloaded(percent) if dice < percent => failed(Class::Gateway, "HTTP 503"),
                Fault::Swallows => Some(Deletion::Doubtful("HTTP 200 OK".into())),
                Fault::Lies(200) => Some(Deletion::Deleted),
                Fault::Lies(_) => Some(Deletion::Gone),
                Fault::LiesAboutOne if id as u32 == 1 => Some(Deletion::Deleted),
                Fault::KeepsSome if id.is_multiple_of(20) => Some(Deletion::Deleted),
                _ => None,
            })
        })
    }

    /// The broker's side of a delete.
    pub(super) async fn carry_out(self, id: u64, verdict: Result<(), String>) -> Deletion {
        let sent = self.world.lock().time();
        let is_hung = self.stuck(id) == Some(Class::TimedOut);
        let work = self.find(|fault| match fault {
            Fault::SlowDeletes(seconds) => Some(SECOND * seconds as u32),
            _ => is_hung.then_some(2 * REQUEST_TIMEOUT),
        });
        let store = self.world.lock().store_of(self.broker);
        let is_repeat = self.world.lock().stores[store].failed.contains(&id);
        {
            let world = &mut *self.world.lock();
            let is_slow = work.is_some() || world.has(self.broker, Fault::Frozen);
            if let Some(size) = world.disks[store].responses.get(&id).map(|it| it.disk) {
                let log = &mut world.stores[store];
                log.failed.insert(id);
                // One that is sent again after others have worked may be taken for a bad response.
                log.suspects
                    .extend((is_slow || log.outlived.contains(&id)).then_some((id, size)));
            }
        }
        let arrived = self.arrive(work.unwrap_or(STEP)).await;
        let refusal = arrived
            .err()
            .map(Deletion::Failed)
            .or_else(|| self.refusal(id));
        let rival = self.find(|it| {
            if let Fault::Rival(percent) = it {
                Some(percent)
            } else {
                None
            }
        });

        let world = &mut *self.world.lock();
        let time = world.time();
        let is_answered = time - sent < REQUEST_TIMEOUT;
        let is_cut_off =
            matches!(&refusal, Some(Deletion::Failed(it)) if it.class.is_unreachable());
        if !is_answered || is_cut_off {
            world.unanswered.push(self.role);
        }
        if refusal.is_none() && rival.is_some_and(|percent| world.rng.u8(..100) < percent) {
            world.remove(self.broker, id);
            return Deletion::Gone;
        }
        let answer = match refusal {
            Some(Deletion::Failed(failure)) => {
                if world.has(self.broker, Fault::RefusesDeletes) {
                    world.brokers[self.broker].refused_until = Duration::MAX;
                }
                Deletion::Failed(failure)
            }
            Some(lie) => {
                world.lies.insert((self.role, id), time);
                // Until a listing has shown the lie, it looks like a delete that works.
                let shown = world.brokers[self.broker].lie_shown;
                if shown.is_none_or(|shown| time >= shown + 5 * SECOND) {
                    if self.role != Role::Guard {
                        let log = &mut world.stores[store];
                        log.outlived.clone_from(&log.failed);
                    }
                    return lie;
                }
                lie
            }
            None => match world.remove(self.broker, id) {
                Some(file) => {
                    let refused_until = &mut world.brokers[self.broker].refused_until;
                    *refused_until = time.min(*refused_until);
                    world
                        .wrongs
                        .extend(verdict.err().map(|why| format!("at {sent:?}, {why}")));
                    let is_stripped = world.has(self.broker, Fault::StripsBodies);
                    world.unanswered.extend(is_stripped.then_some(self.role));
                    world.deleted.push(Deleted {
                        time,
                        role: self.role,
                        id,
                        file,
                        is_answered: is_answered && !is_stripped,
                    });
                    return match is_stripped {
                        true => Deletion::Doubtful("HTTP 200 OK".into()),
                        false => Deletion::Deleted,
                    };
                }
                None => Deletion::Gone,
            },
        };
        // A response's first delete is no idle request, whatever becomes of it.
        if self.role == Role::Guard && is_repeat {
            world.brokers[self.broker].requests.push(time);
        }
        answer
    }
}
