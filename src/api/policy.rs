//! `ResponseStorePolicy`: which brokers to clean, when, and by which rules.

use std::{collections::HashSet, ops::RangeInclusive};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AUTO_NEEDS_PODS, ApiDuration, Brokers, GuardSpec, Invalid, Name, PolicyStatus, SidecarSpec,
    Size, TABLE_NAME, TABLE_TWICE, is_table_name, listed_duration, require,
};

pub(super) const NOT_BOTH: &str = "set interval or schedule, not both";
pub(super) const SHORT_INTERVAL: &str = "write an interval of at least 1s";
pub(super) const ZONE_ALONE: &str = "timeZone needs a schedule: add one, or remove timeZone";
const NO_TOKEN: &str = "set sidecar.tokenSecret: an id is enough to fetch a result, so a sidecar needs a token where Pinot has a login";
const SAME_SECRET: &str =
    "give the sidecar a Secret of its own, so that Pinot's credentials are never sent to it";
const ZERO_AGE: &str = "write a maxAge above zero, or leave it out for no limit";
const ZERO_TIMEOUT: &str = "write a timeout above zero";

/// Says which Pinot brokers to clean, when, and which of their stored responses to delete.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "responsestore.dev",
    version = "v1alpha1",
    kind = "ResponseStorePolicy",
    doc = "A ResponseStorePolicy keeps the response stores of a set of Apache Pinot brokers clean.",
    shortname = "rsp",
    namespaced,
    status = "PolicyStatus",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Guarded", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Guarded\")].status"}"#,
    printcolumn = r#"{"name": "Brokers", "type": "integer", "jsonPath": ".status.brokers"}"#,
    printcolumn = r#"{"name": "Last run", "type": "date", "jsonPath": ".status.lastRun.time"}"#,
    printcolumn = r#"{"name": "Deleted", "type": "integer", "jsonPath": ".status.totals.deleted"}"#,
    printcolumn = r#"{"name": "Freed", "type": "string", "jsonPath": ".status.totals.freed"}"#,
    printcolumn = r#"{"name": "Next run", "type": "string", "jsonPath": ".status.nextRunTime"}"#,
    printcolumn = r#"{"name": "Within budget", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"WithinBudget\")].status"}"#,
    printcolumn = r#"{"name": "Active run", "type": "string", "priority": 1, "jsonPath": ".status.activeRun"}"#,
    printcolumn = r#"{"name": "Fullest", "type": "string", "priority": 1, "jsonPath": ".status.fullest.broker"}"#,
    printcolumn = r#"{"name": "Used", "type": "string", "jsonPath": ".status.fullest.used"}"#,
    printcolumn = r#"{"name": "Limit", "type": "string", "jsonPath": ".status.fullest.limit"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.message"}"#
)]
// An ignored field could be the one that was meant to keep something.
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.interval) && has(self.schedule))", "message": NOT_BOTH},
    {"rule": "!has(self.timeZone) || has(self.schedule)", "message": ZONE_ALONE, "fieldPath": ".timeZone"},
    {
        "rule": "!has(self.interval) || type(self.interval) != string || !self.interval.matches('^(0+[smhd])*(0*[0-9]{1,3}ms)?$')",
        "message": SHORT_INTERVAL,
        "fieldPath": ".interval",
    },
    {
        "rule": "!has(self.guard) || has(self.guard.capacity) && (type(self.guard.capacity) != string || self.guard.capacity != 'auto') || has(self.brokers.service) || has(self.brokers.pods)",
        "message": AUTO_NEEDS_PODS,
        "fieldPath": ".guard.capacity",
    },
    {
        "rule": "!has(self.sidecar) || has(self.sidecar.tokenSecret) || !has(self.connection) || !has(self.connection.credentialsSecret)",
        "message": NO_TOKEN,
        "fieldPath": ".sidecar",
    },
    {
        "rule": "!has(self.sidecar) || !has(self.sidecar.tokenSecret) || !has(self.connection) || !(has(self.connection.credentialsSecret) && self.connection.credentialsSecret == self.sidecar.tokenSecret || has(self.connection.controllerCredentialsSecret) && self.connection.controllerCredentialsSecret == self.sidecar.tokenSecret)",
        "message": SAME_SECRET,
        "fieldPath": ".sidecar.tokenSecret",
    },
]))]
pub struct PolicySpec {
    pub brokers: Brokers,
    pub connection: Option<Connection>,
    /// The time between runs, at least 1s. Default: 5m, unless `schedule` is set.
    pub interval: Option<ApiDuration>,
    /// When to run: five-field cron, or @hourly, @daily, @weekly, @monthly, @yearly.
    #[schemars(length(max = 256))]
    pub schedule: Option<String>,
    /// The IANA time zone of `schedule`. Default: UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    pub retention: Option<Retention>,
    pub guard: Option<GuardSpec>,
    /// The brokers keep their responses in one directory. The guard's capacity is then that of the whole store. With a sidecar, the responses of departed brokers are deleted too.
    pub shared_store: Option<bool>,
    pub sidecar: Option<SidecarSpec>,
    pub limits: Option<Limits>,
    /// Report what would be deleted, and delete nothing.
    pub dry_run: Option<bool>,
    /// Stop the active run and schedule no more. A CleanupRun that a user creates still runs.
    pub suspend: Option<bool>,
    pub history: Option<History>,
}

/// Credentials and TLS. Secrets are in the policy's namespace, labelled responsestore.dev/credentials=true.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Connection {
    /// A Secret with the keys `username` and `password`, or `token`.
    pub credentials_secret: Option<Name>,
    /// The same, for controllers that have their own login. Default: `credentialsSecret`.
    pub controller_credentials_secret: Option<Name>,
    /// A Secret with `ca.crt`; with `tls.crt` and `tls.key` for mutual TLS.
    pub tls_secret: Option<Name>,
    /// The name to verify in a broker's certificate. Default: the broker's DNS name, else its address.
    pub server_name: Option<Name>,
}

/// What to delete besides expired responses, which are always deleted.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.maxAge) || type(self.maxAge) != string || self.maxAge.matches('[1-9]')", "message": ZERO_AGE, "fieldPath": ".maxAge"},
    {
        "rule": "!has(self.tables) || self.tables.all(a, self.tables.exists_one(b, a.name.replace('_OFFLINE', '_REALTIME') in [b.name.replace('_OFFLINE', '_REALTIME'), b.name + '_REALTIME']))",
        "message": TABLE_TWICE,
        "fieldPath": ".tables",
    },
]))]
pub struct Retention {
    /// Delete responses of this age or older.
    pub max_age: Option<ApiDuration>,
    /// Age limits for single tables, in place of `maxAge`. A query on several tables gets the shortest of their limits.
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub tables: Option<Vec<TableRule>>,
    /// Delete the oldest responses until each broker's responses take no more than this on disk. It must be at least 1Mi.
    pub max_size_per_broker: Option<Size>,
    /// Delete the oldest responses until each broker lists no more than this many.
    #[schemars(range(min = 1))]
    pub max_responses_per_broker: Option<u64>,
    /// Age limits and budgets never take a response younger than this. Default: 1m.
    pub min_age: Option<ApiDuration>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.maxAge.matches('[1-9]')", "message": ZERO_AGE, "fieldPath": ".maxAge"},
    {"rule": r"self.name.matches(r'^[^\s*,]+$')", "message": TABLE_NAME, "fieldPath": ".name"},
]))]
pub struct TableRule {
    /// The table's name, in any letter case. Outside the default database, write `db.table`.
    #[schemars(length(max = 200))]
    pub name: String,
    /// Delete this table's responses of this age or older.
    #[schemars(schema_with = "listed_duration")]
    pub max_age: ApiDuration,
}

/// How much load a run puts on the brokers, and how long it waits for them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.requestTimeout) || type(self.requestTimeout) != string || self.requestTimeout.matches('[1-9]')", "message": ZERO_TIMEOUT, "fieldPath": ".requestTimeout"},
    {"rule": "!has(self.listTimeout) || type(self.listTimeout) != string || self.listTimeout.matches('[1-9]')", "message": ZERO_TIMEOUT, "fieldPath": ".listTimeout"},
    {"rule": "!has(self.runTimeout) || type(self.runTimeout) != string || self.runTimeout.matches('[1-9]')", "message": ZERO_TIMEOUT, "fieldPath": ".runTimeout"},
]))]
pub struct Limits {
    /// The most deletes that are sent to one broker at the same time. Default: 4, which the guard raises up to 64 while a store grows in spite of its deletes.
    #[schemars(range(min = 1, max = 64))]
    pub concurrency: Option<u64>,
    /// How many brokers a run cleans at the same time. Default: 32.
    #[schemars(range(min = 1, max = 256))]
    pub brokers_at_once: Option<u64>,
    /// The most deletes a second, per broker. Default: no limit.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub deletes_per_second: Option<u64>,
    /// The time for connecting, for one delete, and for one question to a controller. Default: 10s.
    pub request_timeout: Option<ApiDuration>,
    /// The time for one listing of a broker. Default: 5m.
    pub list_timeout: Option<ApiDuration>,
    /// How long to keep trying a broker, or discovery, that makes no progress. Default: 2m.
    pub retry_for: Option<ApiDuration>,
    /// The time for a whole run. Default: 1h.
    pub run_timeout: Option<ApiDuration>,
}

/// How many finished scheduled runs to keep. Runs that users create are never pruned.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct History {
    /// Succeeded runs to keep. Default: 3.
    #[schemars(range(max = 100))]
    pub succeeded: Option<u64>,
    /// Failed and partially failed runs to keep. Default: 5.
    #[schemars(range(max = 100))]
    pub failed: Option<u64>,
    /// Runs that deleted unexpired responses to keep, apart from the others. Default: 10.
    #[schemars(range(max = 100))]
    pub evicting: Option<u64>,
}

impl History {
    pub fn evicting(&self) -> u64 {
        self.evicting.unwrap_or(10)
    }
}

fn within(
    value: Option<u64>,
    range: RangeInclusive<u64>,
    field: &'static str,
) -> Result<(), Invalid> {
    let advice = format!("write a number from {} to {}", range.start(), range.end());
    require(
        value.is_none_or(|value| range.contains(&value)),
        field,
        &advice,
    )
}

fn above_zero(span: Option<ApiDuration>, field: &'static str, advice: &str) -> Result<(), Invalid> {
    require(span.is_none_or(|span| !span.0.is_zero()), field, advice)
}

impl PolicySpec {
    pub fn is_dry(&self) -> bool {
        self.dry_run == Some(true)
    }

    pub fn is_suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    pub fn shares_store(&self) -> bool {
        self.shared_store == Some(true)
    }

    /// Checks all that decoding does not.
    pub fn check(&self) -> Result<(), Invalid> {
        let source = self.brokers.source()?;
        if let Some(guard) = &self.guard {
            guard.check(&source)?;
        }
        if let (Some(sidecar), Some(connection)) = (&self.sidecar, &self.connection) {
            const TOKEN: &str = "spec.sidecar.tokenSecret";
            let (token, login) = (&sidecar.token_secret, &connection.credentials_secret);
            require(token.is_some() || login.is_none(), TOKEN, NO_TOKEN)?;
            let is_own = token != login && *token != connection.controller_credentials_secret;
            require(token.is_none() || is_own, TOKEN, SAME_SECRET)?;
        }
        self.timing()?;
        self.retention.as_ref().map_or(Ok(()), Retention::check)?;
        if let Some(limits) = &self.limits {
            within(limits.concurrency, 1..=64, "spec.limits.concurrency")?;
            within(limits.brokers_at_once, 1..=256, "spec.limits.brokersAtOnce")?;
            within(
                limits.deletes_per_second,
                1..=1_000_000,
                "spec.limits.deletesPerSecond",
            )?;
            above_zero(
                limits.request_timeout,
                "spec.limits.requestTimeout",
                ZERO_TIMEOUT,
            )?;
            above_zero(limits.list_timeout, "spec.limits.listTimeout", ZERO_TIMEOUT)?;
            above_zero(limits.run_timeout, "spec.limits.runTimeout", ZERO_TIMEOUT)?;
        }
        if let Some(history) = &self.history {
            within(history.succeeded, 0..=100, "spec.history.succeeded")?;
            within(history.failed, 0..=100, "spec.history.failed")?;
            within(history.evicting, 0..=100, "spec.history.evicting")?;
        }
        Ok(())
    }
}

impl Retention {
    fn check(&self) -> Result<(), Invalid> {
        const TABLES: &str = "spec.retention.tables";
        above_zero(self.max_age, "spec.retention.maxAge", ZERO_AGE)?;
        require(
            self.max_responses_per_broker != Some(0),
            "spec.retention.maxResponsesPerBroker",
            "write a number above zero, or leave it out for no limit",
        )?;
        let tables = self.tables.as_deref().unwrap_or_default();
        require(tables.len() <= 100, TABLES, "write at most 100 tables")?;
        let mut names = HashSet::new();
        for TableRule { name, max_age } in tables {
            require(is_table_name(name), TABLES, TABLE_NAME)?;
            // Stored policies may spell one table in two letter cases. A run's notes say so.
            let bare = (name.strip_suffix("_OFFLINE")).or(name.strip_suffix("_REALTIME"));
            require(names.insert(bare.unwrap_or(name)), TABLES, TABLE_TWICE)?;
            above_zero(Some(*max_age), TABLES, ZERO_AGE)?;
        }
        Ok(())
    }

    pub fn has_budget(&self) -> bool {
        self.max_size_per_broker.is_some() || self.max_responses_per_broker.is_some()
    }

    /// Each field of `self` that is set, else that of `base`.
    pub fn over(self, base: Option<Self>) -> Self {
        let base = base.unwrap_or_default();
        Self {
            max_age: self.max_age.or(base.max_age),
            tables: self.tables.or(base.tables),
            max_size_per_broker: self.max_size_per_broker.or(base.max_size_per_broker),
            max_responses_per_broker: self
                .max_responses_per_broker
                .or(base.max_responses_per_broker),
            min_age: self.min_age.or(base.min_age),
        }
    }
}
