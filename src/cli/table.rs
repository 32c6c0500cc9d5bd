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

fn brokers(status: &RunStatus) -> String {
    let (header, counts): (_, fn(Counters) -> String) = match status.dry_run {
        true => ("WOULD DELETE\tWOULD FREE", |counters| {
            format!(
                "{}\t{}",
                counters.would_delete,
                show_bytes(counters.would_free_bytes)
            )
        }),
        false => ("DELETED\tFREED\tALREADY GONE\tFAILED", |counters| {
            format!(
                "{}\t{}\t{}\t{}",
                counters.deleted,
                show_bytes(counters.bytes_freed),
                counters.already_gone,
                counters.failed
            )
        }),
    };
    let any_reclaimed = status.counters.reclaimed > 0;
    let reclaimed = |text: String| {
        if any_reclaimed {
            text + "\t"
        } else {
            String::new()
        }
    };
    let row = |name: &str, counters: Counters, left: String| {
        format!(
            "{name}\t{}\t{}\t{}{}\t{left}",
            counters.listed,
            counts(counters),
            reclaimed(counters.reclaimed.to_string()),
            counters.skipped
        )
    };
    let mut rows: Vec<_> = (status.brokers.iter())
        .map(|broker| row(&broker.name, broker.counters, left(broker)))
        .collect();
    if let Some(count @ 2..) = status.broker_count {
        rows.push(row(&format!("all {count}"), status.counters, String::new()));
    }
    let reclaimed = reclaimed("RECLAIMED".into());
    columns(
        &format!("BROKER\tLISTED\t{header}\t{reclaimed}SKIPPED\tSTORED\tON DISK"),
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
