//! What happens to the stores without us: clients write, page and delete, and brokers die.

use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};

use super::{
    checks,
    disk::File,
    story::{CAPACITY, Fault, Story, Writer},
    world::World,
};

/// The volume is somewhat larger than the capacity. Beyond this, writes fail.
const VOLUME: u64 = CAPACITY * 2;
/// A slow write grows in this many steps.
const STEPS: u64 = 4;

/// Puts the story's holdings on the disks. Returns the responses that are paged, by broker.
pub fn fill(world: &mut World) -> Vec<(usize, u64)> {
    let mut paged = Vec::new();
    for holding in world.story.holdings.clone() {
        for number in 0..holding.responses as i64 {
            let broker = holding.broker;
            let id = world.new_id(broker);
            let submitted_ms = world.now_ms(broker) - 1000 * holding.age_seconds + number;
            let file = File {
                owner: broker,
                table: holding.table,
                submitted_ms,
                expires_ms: submitted_ms + 1000 * holding.lifetime_seconds,
                read_ms: None,
                told_read_ms: None,
                disk: holding.disk,
            };
            world.disk(broker).hold(id, file);
            if holding.is_paged {
                let now_ms = world.now_ms(broker);
                world.disk(broker).page(id, now_ms);
                paged.push((broker, id));
            }
        }
    }
    for (log, disk) in world.stores.iter_mut().zip(&world.disks) {
        log.crest = disk.size();
    }
    paged
}

pub async fn act(world: &Mutex<World>, story: &Story, paged: &[(usize, u64)]) {
    let writers = (story.writers.iter().zip(1..))
        .map(|(writer, number)| write(world, writer, Rng::with_seed(story.seed + number)));
    let deaths = story
        .spells
        .iter()
        .filter(|it| matches!(it.fault, Fault::Dead | Fault::Replaced));
    let deaths = deaths.map(|spell| async {
        until(world, spell.seconds.start).await;
        world.lock().restart(spell.broker);
    });
    tokio::join!(biased; join_all(deaths), join_all(writers), read(world, story, paged));
}

async fn until(world: &Mutex<World>, second: u64) {
    let start = world.lock().start;
    sleep_until(start + Duration::from_secs(second)).await;
}

async fn write(world: &Mutex<World>, writer: &Writer, mut rng: Rng) {
    until(world, writer.seconds.start).await;
    while world.lock().time().as_secs() < writer.seconds.end {
        let disk = writer.sizes[rng.usize(..writer.sizes.len())];
        let turn = Duration::from_secs_f64(disk as f64 / writer.rate as f64);
        tokio::join!(biased; write_one(world, writer, disk), sleep(turn.max(Duration::from_millis(10))));
    }
}

async fn write_one(world: &Mutex<World>, writer: &Writer, disk: u64) {
    let broker = writer.broker;
    let can_write = |world: &mut World| {
        let is_up = !world.is_down(broker) && !world.has(broker, Fault::Frozen);
        is_up && world.disk(broker).size() < VOLUME
    };
    if !can_write(&mut world.lock()) {
        return;
    }
    let (id, submitted_ms, restarts) = {
        let world = &mut *world.lock();
        let (store, time_ms) = (world.store_of(broker), world.time().as_millis() as i64);
        world.stores[store].writes.add(time_ms, disk);
        (
            world.new_id(broker),
            world.now_ms(broker),
            world.brokers[broker].restarts,
        )
    };
    let mut file = Some(File {
        owner: broker,
        table: writer.table,
        submitted_ms,
        expires_ms: submitted_ms + 1000 * writer.lifetime_seconds,
        read_ms: None,
        told_read_ms: None,
        disk,
    });
    let steps = if writer.writing_ms == 0 { 1 } else { STEPS };
    for step in 1..=steps {
        {
            let world = &mut *world.lock();
            if !can_write(world) || world.brokers[broker].restarts != restarts {
                file = None;
                break;
            }
            let (before, now_ms) = (world.disk(broker).size(), world.now_ms(broker));
            world.disk(broker).grow(id, now_ms, disk * step / steps);
            let (store, time_ms) = (world.store_of(broker), world.time().as_millis() as i64);
            world.stores[store].growth.add(time_ms, disk / steps);
            checks::grown(world, store, before);
        }
        if step < steps {
            sleep(Duration::from_millis(writer.writing_ms / (steps - 1))).await;
        }
    }
    let world = &mut *world.lock();
    let now_ms = world.now_ms(broker);
    world.disk(broker).end_write(id, now_ms, file);
}

async fn read(world: &Mutex<World>, story: &Story, paged: &[(usize, u64)]) {
    let mut rng = Rng::with_seed(story.seed);
    while world.lock().time().as_secs() < story.seconds {
        sleep(Duration::from_millis(rng.u64(1..6000))).await;
        let world = &mut *world.lock();
        for &(broker, id) in paged {
            let now_ms = world.now_ms(broker);
            world.disk(broker).page(id, now_ms);
        }
        let broker = rng.usize(..story.brokers());
        let now_ms = world.now_ms(broker);
        match rng.choice(world.disk(broker).responses.keys().copied()) {
            Some(id) if story.has_readers && rng.u8(..4) == 0 => drop(world.remove(broker, id)),
            Some(id) if story.has_readers => world.disk(broker).page(id, now_ms),
            _ => {}
        }
    }
}
