//! The names of tables, compared as Pinot compares them.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use super::printable;

pub(super) const TABLE_TWICE: &str =
    "name each table once; _OFFLINE and _REALTIME are the same table";
pub(super) const TABLE_NAME: &str = "write one table's name, with no spaces or wildcards";

pub(super) fn is_table_name(name: &str) -> bool {
    let is_plain = !name.contains(|c: char| c.is_whitespace() || "*,".contains(c));
    is_plain && (1..=200).contains(&name.chars().count())
}

/// A table's name without its type and without the default database. It keeps its letter case
/// for people to read, and ignores that case when it is compared.
#[derive(Debug, Clone, Copy)]
pub struct TableName<S = String>(S);

impl<'a> TableName<&'a str> {
    pub fn parse(text: &'a str) -> Self {
        let without = |suffix: &str| {
            let (name, end) = text.split_at_checked(text.len().checked_sub(suffix.len())?)?;
            end.eq_ignore_ascii_case(suffix).then_some(name)
        };
        let name = without("_OFFLINE").or_else(|| without("_REALTIME"));
        let name = name.unwrap_or(text);
        Self(match name.split_once('.') {
            Some((database, table)) if database.eq_ignore_ascii_case("default") => table,
            _ => name,
        })
    }
}

impl<S: AsRef<str>> TableName<S> {
    /// For a name that has been through [`TableName::parse`] before.
    pub fn parsed(name: S) -> Self {
        Self(name)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_ref()
    }

    pub fn owned(&self) -> TableName {
        TableName(self.as_str().into())
    }

    fn folded(&self) -> impl Iterator<Item = char> {
        self.as_str().chars().flat_map(char::to_lowercase)
    }

    fn compare(&self, other: &TableName<impl AsRef<str>>) -> Ordering {
        match self.as_str() == other.as_str() {
            true => Ordering::Equal,
            false => self.folded().cmp(other.folded()),
        }
    }
}

impl<S: AsRef<str>, T: AsRef<str>> PartialEq<TableName<T>> for TableName<S> {
    fn eq(&self, other: &TableName<T>) -> bool {
        self.compare(other).is_eq()
    }
}

impl<S: AsRef<str>> Eq for TableName<S> {}

impl<S: AsRef<str>> PartialOrd for TableName<S> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<S: AsRef<str>> Ord for TableName<S> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.compare(other)
    }
}

impl<S: AsRef<str>> Hash for TableName<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded().for_each(|letter| letter.hash(state));
        state.write_u8(0xff);
    }
}

impl<S: AsRef<str>> fmt::Display for TableName<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.as_str()).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_the_same_however_it_is_spelt() {
        let table = TableName::parse("monthlyReport");
        for text in [
            "MONTHLYREPORT",
            "monthlyreport_offline",
            "monthlyReport_REALTIME",
            "default.monthlyReport",
            "Default.MonthlyReport_OFFLINE",
        ] {
            assert_eq!(TableName::parse(text), table, "{text}");
        }
        for text in ["sales.monthlyReport", "monthlyReports", "é_OFFLIN"] {
            assert_ne!(TableName::parse(text), table, "{text}");
        }
    }
}
