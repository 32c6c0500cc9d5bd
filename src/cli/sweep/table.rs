//! A run's status, for people.

use std::io::Write;

use tabwriter::TabWriter;

use crate::api::{Amount, Counters, RunStatus, Truth, show_bytes};

pub fn render(status: &RunStatus) -> String {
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
    let row = |name: &str, counters: Counters, left: String| {
        format!(
            "{name}\t{}\t{}\t{}\t{left}",
            counters.listed,
            counts(counters),
            counters.skipped
        )
    };
    let mut rows: Vec<_> = status
        .brokers
        .iter()
        .map(|broker| {
            row(
                &broker.name,
                broker.counters,
                broker
                    .remaining_bytes
                    .map_or("not listed".into(), show_bytes),
            )
        })
        .collect();
    if let Some(count @ 2..) = status.broker_count {
        rows.push(row(&format!("all {count}"), status.counters, String::new()));
    }
    columns(&format!("BROKER\tLISTED\t{header}\tSKIPPED\tSTORED"), &rows)
}

fn columns(header: &str, rows: &[String]) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    writeln!(writer, "{header}\n{}", rows.join("\n")).expect("writing to memory cannot fail");
    let table = writer.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&table)
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}
