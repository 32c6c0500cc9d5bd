//! A run's status, for people.

use std::{io::Write, process::ExitCode};

use tabwriter::TabWriter;

use super::{Output, print};
use crate::api::{Amount, BrokerStatus, Counters, Phase, RunStatus, Truth, show_bytes};

/// Prints a run's final status, and gives the exit code that goes with it.
pub fn report(status: &RunStatus, output: Output) -> anyhow::Result<ExitCode> {
    print(match output {
        Output::Table => render(status),
        Output::Json => serde_json::to_string_pretty(status)? + "\n",
    })?;
    Ok(ExitCode::from(u8::from(status.phase != Phase::Succeeded)))
}

fn render(status: &RunStatus) -> String {
    let mut sections = Vec::new();
    if !status.brokers.is_empty() {
        sections.push(brokers(status));
    }
    let amounts = |title: &str, rows: Vec<(&str, Amount)>| {
        let rows: Vec<_> = rows
            .iter()
            .filter(|(_, amount)| amount.responses > 0)
            .map(|(name, amount)| {
                format!("{name}\t{}\t{}", amount.responses, show_bytes(amount.bytes))
            })
            .collect();
        (!rows.is_empty()).then(|| columns(&format!("{title}\tRESPONSES\tSIZE"), &rows))
    };
    let rules = status.rules.unwrap_or_default();
    sections.extend(amounts(
        "RULE",
        vec![
            ("expired", rules.expired),
            ("too old", rules.too_old),
            ("over budget", rules.over_budget),
            ("pressure", rules.pressure),
        ],
    ));
    sections.extend(amounts(
        "LARGEST TABLES",
        status
            .largest_tables
            .iter()
            .map(|table| (table.name.as_str(), table.amount))
            .collect(),
    ));
    sections.extend(evicted(status));

    // The message has room for only a few errors and notes.
    let errors = status
        .brokers
        .iter()
        .filter_map(|broker| Some(format!("{}: {}", broker.name, broker.error.as_ref()?)));
    let mut lines: Vec<_> = errors
        .chain(status.notes.iter().cloned())
        .filter(|line| !status.message.contains(line))
        .collect();
    lines.extend(
        status
            .budget
            .iter()
            .filter(|budget| budget.within == Truth::False)
            .map(|budget| budget.message.clone()),
    );
    lines.push(format!("{:?}: {}\n", status.phase, status.message));
    sections.push(lines.join("\n"));
    sections.join("\n")
}

fn evicted(status: &RunStatus) -> Option<String> {
    let rows: Vec<_> = (status.evicted.iter())
        .map(|table| {
            let Amount { responses, bytes } = table.amount;
            let (size, youngest) = (show_bytes(bytes), &table.youngest_age);
            format!("{}\t{responses}\t{size}\t{youngest}", table.name)
        })
        .collect();
    let title = match status.dry_run {
        true => "WOULD LOSE UNEXPIRED",
        false => "LOST UNEXPIRED",
    };
    (!rows.is_empty()).then(|| columns(&format!("{title}\tRESPONSES\tSIZE\tYOUNGEST"), &rows))
}

/// What is left, as Pinot counts it and as the disk does.
fn left(broker: &BrokerStatus) -> String {
    let Some(bytes) = broker.remaining_bytes else {
        return "not listed\t".into();
    };
    let disk = broker.remaining_disk_bytes.map(show_bytes);
    let of = (broker.capacity_bytes).map(|capacity| format!(" of {}", show_bytes(capacity)));
    let (disk, of) = (disk.unwrap_or_default(), of.unwrap_or_default());
    format!("{}\t{disk}{of}", show_bytes(bytes))
}

/// A title, what is counted under it, and how that is shown.
type Column = (&'static str, fn(&Counters) -> u64, fn(u64) -> String);

fn brokers(status: &RunStatus) -> String {
    let count = |count: u64| count.to_string();
    let listed: Column = ("LISTED", |it| it.listed, count);
    let taken: [Column; 2] = match status.dry_run {
        true => [
            ("WOULD DELETE", |it| it.would_delete, count),
            ("WOULD FREE", |it| it.would_free_bytes, show_bytes),
        ],
        false => [
            ("DELETED", |it| it.deleted, count),
            ("FREED", |it| it.bytes_freed, show_bytes),
        ],
    };
    let rare: [Column; 4] = [
        ("RECLAIMED", |it| it.reclaimed, count),
        ("ALREADY GONE", |it| it.already_gone, count),
        ("FAILED", |it| it.failed, count),
        ("SKIPPED", |it| it.skipped, count),
    ];
    let rare = rare
        .into_iter()
        .filter(|(_, of, _)| of(&status.counters) > 0);
    let shown: Vec<_> = [listed].into_iter().chain(taken).chain(rare).collect();

    let row = |name: &str, counters: &Counters, left: String| {
        let cells: Vec<_> = shown
            .iter()
            .map(|(_, of, show)| show(of(counters)))
            .collect();
        format!("{name}\t{}\t{left}", cells.join("\t"))
    };
    let mut rows: Vec<_> = (status.brokers.iter())
        .map(|broker| row(&broker.name, &broker.counters, left(broker)))
        .collect();
    if let Some(all @ 2..) = status.broker_count {
        rows.push(row(&format!("all {all}"), &status.counters, String::new()));
    }
    let titles: Vec<_> = shown.iter().map(|(title, ..)| *title).collect();
    columns(
        &format!("BROKER\t{}\tSTORED\tON DISK", titles.join("\t")),
        &rows,
    )
}

/// Lines up cells that tabs part. Colours take no room.
pub fn columns(header: &str, rows: &[String]) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(true);
    writeln!(writer, "{header}").expect("writing to memory cannot fail");
    for row in rows {
        writeln!(writer, "{row}").expect("writing to memory cannot fail");
    }
    let table = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_rare_count_has_a_column_only_when_there_is_one() {
        let broker = json!({"name": "b", "reclaimed": 3, "remainingBytes": 5, "remainingDiskBytes": 12_288, "capacityBytes": 1 << 30});
        let status = from_value(json!({"reclaimed": 3, "brokers": [broker]})).unwrap();
        assert_eq!(
            brokers(&status),
            "BROKER   LISTED   DELETED   FREED   RECLAIMED   STORED   ON DISK\n\
             b        0        0         0       3           5        12.0Ki of 1.0Gi\n"
        );
    }
}
