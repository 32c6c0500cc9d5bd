//! The findings, for people. `console` leaves the colours out unless they go to a terminal.

use std::{cmp::Reverse, env};

use console::{Style, style};

use super::{
    census::{EXPIRED, Row, Table},
    findings::{Findings, Store},
    sizing::Advice,
};
use crate::{api::show_bytes, cli::table::columns};

const BAR: usize = 16;
const MAX_TABLES: usize = 10;
const MAX_NAME: usize = 48;

pub fn overview(findings: &Findings) -> String {
    let mut sections = vec![stores(findings)];
    sections.extend(sidecars(&findings.brokers));
    if !findings.tables.is_empty() {
        sections.extend([tables(&findings.tables), losses(&findings.tables)]);
    }
    if !findings.tables.is_empty() || matches!(findings.advice, Advice::HeadroomTooSmall(_)) {
        sections.push(style(advice(findings)).dim().to_string());
    }
    sections.join("\n")
}

fn advice(findings: &Findings) -> String {
    let stores = || findings.brokers.iter().chain(&findings.shared_store);
    let most = |size: fn(&Store) -> u64| show_bytes(stores().map(size).max().unwrap_or(0));
    let mut advice = format!(
        "The largest response is {}. The surge, which is the most written before a guard can act, is {}.\n",
        most(|it| it.largest_response_bytes),
        most(|it| it.surge_bytes),
    );
    if findings.policy_surge_bytes.is_none() {
        advice += "No guard has seen writes here yet, so that figure rests on only one moment.\n";
    }
    let size = show_bytes(findings.advice.capacity());
    advice += &match findings.advice {
        Advice::Enough(_) => "The capacity is enough for that surge.\n".into(),
        Advice::NoCapacity(_) => format!(
            "Suggested capacity: {size}. It holds what is stored below the low mark, and twice the surge above the high mark.\n"
        ),
        Advice::HeadroomTooSmall(_) => format!(
            "Suggested capacity: {size}. The headroom is too small: a store needs twice the surge above its high mark.\n"
        ),
    };
    if !findings.has_guard {
        advice += "No guard is set. To see what one would keep, add --capacity SIZE.\n";
    }
    advice
}

pub fn list(responses: &[Row]) -> String {
    let row = |row: &Row| {
        let Row { broker, id, .. } = row;
        let (disk, age) = (show_bytes(row.disk_bytes), roughly(row.age_seconds));
        let (rule, tables) = (row.rule.unwrap_or("-"), row.tables.join(","));
        let read = row
            .read_seconds_ago
            .map_or("-".into(), |ago| format!("{} ago", roughly(ago as u64)));
        format!("{broker}\t{id}\t{disk}\t{age}\t{read}\t{rule}\t{tables}")
    };
    let rows: Vec<_> = responses.iter().map(row).collect();
    columns(
        "BROKER\tID\tDISK\tAGE\tLAST READ\tWOULD DELETE\tTABLES",
        &rows,
    )
}

fn stores(findings: &Findings) -> String {
    let row = |store: &Store| {
        let name = &store.name;
        if store.error.is_some() {
            return format!("{name}\t{}\t\t\t\t\t\t", style("not listed").red());
        }
        let (disk, rate) = (store.disk_bytes, show_bytes(store.write_bytes_per_second));
        let start = format!(
            "{name}\t{}\t{}\t{rate}/s\t{}/s\t{:.1}s",
            store.responses,
            show_bytes(disk),
            show_bytes(store.peak_write_bytes_per_second),
            store.list_seconds
        );
        let (limit, what) = match (findings.has_guard, findings.budget) {
            (true, _) => (store.capacity_bytes, ""),
            (false, Some(budget)) => (Some(budget), " (budget)"),
            (false, None) => (store.pod_limit_bytes, " (pod's limit)"),
        };
        let Some(capacity) = limit else {
            let is_wanted = findings.has_guard && findings.shared_store.is_none();
            return format!("{start}\t{}\t", if is_wanted { "unknown" } else { "" });
        };
        let percent = u128::from(disk) * 100 / u128::from(capacity.max(1));
        let colour = match disk {
            _ if disk >= store.high_mark_bytes.unwrap_or(capacity) => Style::new().red(),
            _ if disk > store.low_mark_bytes.unwrap_or(capacity / 5 * 4) => Style::new().yellow(),
            _ => Style::new().green(),
        };
        let gauge = format!("{} {percent:>2}%", bar(disk, capacity, symbol("░", ".")));
        let keeps = findings
            .has_guard
            .then(|| store.keeps_seconds.map_or("-".into(), roughly));
        format!(
            "{start}\t{} of {}{what}\t{}",
            colour.apply_to(gauge),
            show_bytes(capacity),
            keeps.unwrap_or_default()
        )
    };
    let stores = findings.brokers.iter().chain(&findings.shared_store);
    let guarded = match findings.has_guard {
        true => "CAPACITY\tKEEPS",
        false
            if findings.budget.is_some()
                || stores.clone().any(|it| it.pod_limit_bytes.is_some()) =>
        {
            "LIMIT\t"
        }
        false => "\t",
    };
    let rows: Vec<_> = stores.map(row).collect();
    columns(
        &format!("BROKER\tRESPONSES\tDISK\tWRITES\tPEAK\tLIST\t{guarded}"),
        &rows,
    )
}

fn sidecars(stores: &[Store]) -> Option<String> {
    let row = |store: &Store| {
        let seen = store.sidecar?;
        Some(format!(
            "{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}",
            store.name,
            if seen.reads_unseen {
                "unseen".into()
            } else {
                seen.being_read.to_string()
            },
            show_bytes(seen.writing_bytes),
            show_bytes(seen.other_bytes),
            seen.free_bytes.map_or("-".into(), show_bytes),
            (seen.inodes_used_percent).map_or("-".into(), |percent| format!("{percent}%")),
            (seen.not_watched).map_or("-".into(), |count| count.to_string()),
            (seen.version).map_or("before 0.4.0".into(), |version| version.to_string())
        ))
    };
    let rows: Vec<_> = stores.iter().filter_map(row).collect();
    let header = "SIDECAR\tBEING READ\tBEING WRITTEN\tOTHER FILES\tDISK FREE\tINODES USED\tNOT WATCHED\tVERSION";
    (!rows.is_empty()).then(|| columns(header, &rows))
}

fn tables(tables: &[Table]) -> String {
    let largest = tables.first().map_or(0, |table| table.disk_bytes);
    let row = |table: &Table| {
        let size = |bytes| {
            if bytes == 0 {
                "-".into()
            } else {
                show_bytes(bytes)
            }
        };
        let ages = table.disk_bytes_by_age.map(size).join("\t");
        let bar = style(bar(table.disk_bytes, largest, " ")).cyan();
        let disk = show_bytes(table.disk_bytes);
        format!(
            "{}\t{}\t{disk}\t{bar}\t{ages}",
            name(table),
            table.responses
        )
    };
    let header = "TABLE\tRESPONSES\tDISK\t\t<1m\t1-10m\t10m-1h\t>1h";
    first_few(header, tables.iter().map(row).collect())
}

fn losses(tables: &[Table]) -> String {
    let mut losers: Vec<_> = tables
        .iter()
        .filter(|table| table.would_delete > 0)
        .collect();
    if losers.is_empty() {
        return "Nothing would be deleted.\n".into();
    }
    // Whoever would lose live cursors must not be crowded out by what has only expired.
    losers.sort_by_key(|table| {
        Reverse((
            table.youngest_unexpired_seconds.is_some(),
            table.would_free_disk_bytes,
        ))
    });
    let row = |table: &Table| {
        let rules = table
            .would_delete_by_rule
            .iter()
            .map(|(rule, count)| match *rule {
                EXPIRED => format!("{count} {rule}"),
                _ => style(format!("{count} {rule}")).yellow().to_string(),
            });
        format!(
            "{}\t{} of {}\t{}\t{}\t{}",
            name(table),
            table.would_delete,
            table.responses,
            show_bytes(table.would_free_disk_bytes),
            table.youngest_unexpired_seconds.map_or("-".into(), roughly),
            rules.collect::<Vec<_>>().join(", ")
        )
    };
    let header = "WOULD DELETE\tRESPONSES\tDISK\tYOUNGEST UNEXPIRED\tRULE";
    first_few(header, losers.into_iter().map(row).collect())
}

fn first_few(header: &str, rows: Vec<String>) -> String {
    let table = columns(header, &rows[..rows.len().min(MAX_TABLES)]);
    match rows.len().saturating_sub(MAX_TABLES) {
        0 => table,
        more => format!("{table}and {more} more: -o json has them all\n"),
    }
}

fn name(table: &Table) -> String {
    let name = console::truncate_str(&table.name, MAX_NAME, "...");
    match table.weight {
        Some(weight) => format!("{name} (weight {weight})"),
        None => name.into(),
    }
}

/// The second if the locale, as POSIX finds it, is not one of UTF-8.
fn symbol(unicode: &'static str, ascii: &'static str) -> &'static str {
    let set = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .filter_map(|name| env::var(name).ok());
    let locale = set
        .map(|it| it.to_lowercase().replace('-', ""))
        .find(|it| !it.is_empty());
    match locale.is_none_or(|locale| locale.contains("utf8")) {
        true => unicode,
        false => ascii,
    }
}

/// Only nothing looks empty, and only the whole looks full.
fn bar(part: u64, whole: u64, rest: &str) -> String {
    let filled = match part {
        0 => 0,
        _ if part >= whole => BAR,
        _ => ((part as f64 / whole as f64 * BAR as f64).round() as usize).clamp(1, BAR - 1),
    };
    symbol("█", "#").repeat(filled) + &rest.repeat(BAR - filled)
}

/// A time to two or three digits, as kubectl shows an age.
fn roughly(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..10_800 => format!("{}m", seconds / 60),
        10_800..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_is_empty_or_full_only_when_its_store_is() {
        let filled = |part| bar(part, 1000, "").chars().count();
        assert_eq!(
            [0, 1, 500, 999, 1000, u64::MAX].map(filled),
            [0, 1, 8, 15, 16, 16]
        );
    }

    #[test]
    fn times_keep_two_or_three_digits() {
        let shown = [119, 120, 10_799, 10_800, 200_000].map(roughly);
        assert_eq!(shown, ["119s", "2m", "179m", "3h", "2d"]);
    }
}
