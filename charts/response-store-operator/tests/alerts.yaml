# For `promtool test rules`. scripts/check-chart renders rules.yaml, with selector job="operator".
# A value is one minute, and time starts at 0.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: no leader fires when only standbys are left, whoever leads another release
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a"}', values: 1+0x9 0+0x20}
      - {series: 'response_store_leader{job="operator", pod="b"}', values: 0+0x30}
      - {series: 'response_store_leader{job="another", pod="c"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: ResponseStoreNoLeader, eval_time: 14m, exp_alerts: []}
      - alertname: ResponseStoreNoLeader
        eval_time: 15m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, namespace: ops, job: response-store-operator}
            exp_annotations:
              summary: No replica leads, so no response store is cleaned.
              description: Check the operator's pods, their logs and the Lease.
              runbook_url: docs/operations.md#responsestorenoleader

  - name: no leader fires when nothing is scraped
    interval: 1m
    alert_rule_test:
      - {alertname: ResponseStoreNoLeader, eval_time: 5m, exp_alerts: *no-leader}

  - name: a failover is not a lack of a leader
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a"}', values: 1+0x9 stale}
      - {series: 'response_store_leader{job="operator", pod="b"}', values: 0+0x10 1+0x20}
    alert_rule_test:
      - {alertname: ResponseStoreNoLeader, eval_time: 16m, exp_alerts: []}

  - name: namespace not watched names the one that stays away
    interval: 1m
    input_series:
      - {series: 'response_store_namespace_watched{job="operator", watched_namespace="lost"}', values: 0+0x20}
      - {series: 'response_store_namespace_watched{job="operator", watched_namespace="back"}', values: 0+0x10 1+0x10}
    alert_rule_test:
      - alertname: ResponseStoreNamespaceNotWatched
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, watched_namespace: lost}
            exp_annotations:
              summary: No policy in namespace lost is served.
              description: The namespace, or the operator's Role in it, is gone.
              runbook_url: docs/operations.md#responsestorenamespacenotwatched

  - name: no recent success fires for a policy that never worked, and outlasts a failover
    interval: 1m
    input_series:
      - {series: 'response_store_policy_created_timestamp_seconds{job="operator", pod="a", policy_namespace="data", policy="pinot"}', values: 0+0x69 stale}
      - {series: 'response_store_policy_created_timestamp_seconds{job="operator", pod="b", policy_namespace="data", policy="pinot"}', values: _x70 0+0x20}
      - {series: 'response_store_policy_ready{job="operator", pod="a", policy_namespace="data", policy="pinot"}', values: 0+0x69 stale}
      - {series: 'response_store_policy_ready{job="operator", pod="b", policy_namespace="data", policy="pinot"}', values: _x70 0+0x20}
    alert_rule_test:
      - {alertname: ResponseStoreNoRecentSuccess, eval_time: 75m, exp_alerts: []}
      - alertname: ResponseStoreNoRecentSuccess
        eval_time: 76m
        exp_alerts: &no-success
          - exp_labels: &policy {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot}
            exp_annotations:
              summary: Policy data/pinot keeps failing.
              description: "For the cause: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorenorecentsuccess

  - name: no recent success counts from the last success
    interval: 1m
    input_series:
      - {series: 'response_store_policy_created_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x200}
      - {series: 'response_store_last_success_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 0+60x59 3600+0x140}
      - {series: 'response_store_policy_ready{job="operator", policy_namespace="data", policy="pinot"}', values: 1+0x60 0+0x140}
    alert_rule_test:
      - {alertname: ResponseStoreNoRecentSuccess, eval_time: 135m, exp_alerts: []}
      - {alertname: ResponseStoreNoRecentSuccess, eval_time: 136m, exp_alerts: *no-success}

  - name: a daily schedule is quiet between its runs
    interval: 1m
    input_series:
      - {series: 'response_store_last_success_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x1400}
      - {series: 'response_store_next_run_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 86400+0x1400}
      - {series: 'response_store_policy_ready{job="operator", policy_namespace="data", policy="pinot"}', values: 1+0x1400}
    alert_rule_test:
      - {alertname: ResponseStoreNoRecentSuccess, eval_time: 23h, exp_alerts: []}
      - {alertname: ResponseStoreRunOverdue, eval_time: 23h, exp_alerts: []}

  - name: run overdue fires when the next run stays in the past, not when it is always just due
    interval: 1m
    input_series:
      - {series: 'response_store_next_run_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 300+0x120}
      - {series: 'response_store_next_run_timestamp_seconds{job="operator", policy_namespace="data", policy="busy"}', values: -5+60x120}
    alert_rule_test:
      - {alertname: ResponseStoreRunOverdue, eval_time: 96m, exp_alerts: []}
      - alertname: ResponseStoreRunOverdue
        eval_time: 97m
        exp_alerts:
          - exp_labels: *policy
            exp_annotations:
              summary: The next run of policy data/pinot has not started.
              description: "Look for an unfinished run: kubectl -n data get rsrun"
              runbook_url: docs/operations.md#responsestorerunoverdue

  - name: broker not listed names the broker that stays away, not the one that came back
    interval: 1m
    input_series:
      - {series: 'response_store_broker_listed{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+0x70}
      - {series: 'response_store_broker_listed{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 0+0x30 1+0x40}
    alert_rule_test:
      - {alertname: ResponseStoreBrokerNotListed, eval_time: 59m, exp_alerts: []}
      - alertname: ResponseStoreBrokerNotListed
        eval_time: 60m
        exp_alerts:
          - exp_labels: &broker {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: broker-0}
            exp_annotations:
              summary: Broker broker-0 cannot be listed, so nothing on it is deleted.
              description: "For the cause: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorebrokernotlisted

  - name: sidecar not used spares a store that is empty, and a sidecar that is back in time
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator"}', values: 1+0x20}
      - {series: 'response_store_broker_sidecar_used{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+0x20}
      - {series: 'response_store_broker_responses{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 7+0x20}
      - {series: 'response_store_broker_sidecar_used{job="operator", policy_namespace="data", policy="pinot", broker="empty"}', values: 0+0x20}
      - {series: 'response_store_broker_responses{job="operator", policy_namespace="data", policy="pinot", broker="empty"}', values: 0+0x20}
      - {series: 'response_store_broker_sidecar_used{job="operator", policy_namespace="data", policy="pinot", broker="back"}', values: 0+0x13 1+0x6}
      - {series: 'response_store_broker_responses{job="operator", policy_namespace="data", policy="pinot", broker="back"}', values: 7+0x20}
    alert_rule_test:
      - {alertname: ResponseStoreSidecarNotUsed, eval_time: 14m, exp_alerts: []}
      - alertname: ResponseStoreSidecarNotUsed
        eval_time: 15m
        exp_alerts:
          - exp_labels: *broker
            exp_annotations:
              summary: Broker broker-0 is listed through Pinot, because its sidecar cannot be used.
              description: "For the cause: kubectl response-store inspect pinot -n data"
              runbook_url: docs/operations.md#responsestoresidecarnotused

  - name: over budget fires for a real policy, not for a dry one
    interval: 1m
    input_series:
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 1+0x40}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 0+0x40}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="trial", broker="broker-0"}', values: 1+0x40}
      - {series: 'response_store_policy_dry_run{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x40}
      - {series: 'response_store_policy_dry_run{job="operator", policy_namespace="data", policy="trial"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: ResponseStoreOverBudget, eval_time: 29m, exp_alerts: []}
      - alertname: ResponseStoreOverBudget
        eval_time: 30m
        exp_alerts:
          - exp_labels: *broker
            exp_annotations:
              summary: Runs leave broker broker-0 over its budget.
              description: "WithinBudget says why: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestoreoverbudget

  - name: runs interrupted fires from the third in a row
    interval: 1m
    input_series:
      - {series: 'response_store_consecutive_interruptions{job="operator", policy_namespace="data", policy="pinot"}', values: 2+0x9 3+0x10}
    alert_rule_test:
      - {alertname: ResponseStoreRunsInterrupted, eval_time: 14m, exp_alerts: []}
      - alertname: ResponseStoreRunsInterrupted
        eval_time: 15m
        exp_alerts:
          - exp_labels: *policy
            exp_annotations:
              summary: The last 3 runs of policy data/pinot were interrupted.
              description: Check whether the operator's pods are killed for memory, or lose the Lease.
              runbook_url: docs/operations.md#responsestorerunsinterrupted

  - name: near capacity gives the whole command, and is quiet at the high mark or over a short peak
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator"}', values: 1+0x20}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 10737418240+0x10}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 10737418240+0x10}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-2"}', values: 10737418240+0x10}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 6e9 1e10+0x9}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 8.6e9+0x10}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-2"}', values: 6e9 6e9 1e10 6e9+0x7}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="unguarded", broker="broker-0"}', values: 1e12+0x10}
    alert_rule_test:
      - {alertname: ResponseStoreNearCapacity, eval_time: 1m, exp_alerts: []}
      - alertname: ResponseStoreNearCapacity
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: broker-0}
            exp_annotations:
              summary: The store of broker broker-0 is over 90 % full.
              description: >-
                To free it: kubectl response-store free pinot broker-0 --to 6144Mi -n data
                (if the policy is dry, first: kubectl patch rsp pinot -n data --type merge -p '{"spec":{"dryRun":false}}')
              runbook_url: docs/operations.md#responsestorenearcapacity

  - name: near capacity keeps a broker's name one word in a shell, and a large size free of exponents
    interval: 1m
    input_series:
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="pinot", broker="a''; reboot"}', values: 10995116277760+0x2}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="a''; reboot"}', values: 1e13+0x2}
    alert_rule_test:
      - alertname: ResponseStoreNearCapacity
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: "a'; reboot"}
            exp_annotations:
              summary: The store of broker a'; reboot is over 90 % full.
              description: >-
                To free it: kubectl response-store free pinot 'a; reboot' --to 6291456Mi -n data
                (if the policy is dry, first: kubectl patch rsp pinot -n data --type merge -p '{"spec":{"dryRun":false}}')
              runbook_url: docs/operations.md#responsestorenearcapacity

  - name: not guarded fires for a real policy, not for a dry one or a short lapse
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator"}', values: 1+0x20}
      - {series: 'response_store_policy_guarded{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x10}
      - {series: 'response_store_policy_guarded{job="operator", policy_namespace="data", policy="lapse"}', values: 1 1 0 0 0 0 1+0x5}
      - {series: 'response_store_policy_guarded{job="operator", policy_namespace="data", policy="trial"}', values: 0+0x10}
      - {series: 'response_store_policy_dry_run{job="operator", policy_namespace="data", policy="trial"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: ResponseStoreNotGuarded, eval_time: 4m, exp_alerts: []}
      - alertname: ResponseStoreNotGuarded
        eval_time: 5m
        exp_alerts:
          - exp_labels: *policy
            exp_annotations:
              summary: A burst could fill a broker of policy data/pinot.
              description: "Guarded says why: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorenotguarded

  - name: where no reads are seen, evicting young cursors goes by each policy's own minAge, and ends with the evictions
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator"}', values: 1+0x20}
      - {series: 'response_store_youngest_evicted_age_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 12+0x9 stale}
      - {series: 'response_store_policy_min_age_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 60+0x20}
      - {series: 'response_store_youngest_evicted_age_seconds{job="operator", policy_namespace="data", policy="brisk"}', values: 12+0x20}
      - {series: 'response_store_policy_min_age_seconds{job="operator", policy_namespace="data", policy="brisk"}', values: 10+0x20}
    alert_rule_test:
      - alertname: ResponseStoreEvictingYoungCursors
        eval_time: 1m
        exp_alerts: &young-cursors
          - exp_labels: *policy
            exp_annotations:
              summary: Policy data/pinot evicts cursors that clients are likely to come back to.
              description: "To find the writer: kubectl response-store inspect pinot -n data"
              runbook_url: docs/operations.md#responsestoreevictingyoungcursors
      - {alertname: ResponseStoreEvictingYoungCursors, eval_time: 10m, exp_alerts: []}

  - name: where reads are seen, only a cursor that was paged within five minutes counts as young
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator"}', values: 1+0x40}
      - {series: 'response_store_youngest_evicted_age_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 12+0x40}
      - {series: 'response_store_policy_min_age_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 60+0x40}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="a"}', values: 1+0x40}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="b"}', values: 1+0x40}
      - {series: 'response_store_broker_responses_being_read{job="operator", policy_namespace="data", policy="pinot", broker="a"}', values: 0+0x40}
      - {series: 'response_store_broker_responses_being_read{job="operator", policy_namespace="data", policy="pinot", broker="b"}', values: 0+0x29 stale}
      - {series: 'response_store_evicted_idle_seconds_bucket{job="operator", policy_namespace="data", policy="pinot", paged="false", le="300.0"}', values: 0+100x40}
      - {series: 'response_store_evicted_idle_seconds_bucket{job="operator", policy_namespace="data", policy="pinot", paged="true", le="600.0"}', values: 0+5x40}
      - {series: 'response_store_evicted_idle_seconds_bucket{job="operator", policy_namespace="data", policy="pinot", paged="true", le="300.0"}', values: 0+0x9 1+0x30}
    alert_rule_test:
      - {alertname: ResponseStoreEvictingYoungCursors, eval_time: 9m, exp_alerts: []}
      - {alertname: ResponseStoreEvictingYoungCursors, eval_time: 11m, exp_alerts: *young-cursors}
      - {alertname: ResponseStoreEvictingYoungCursors, eval_time: 25m, exp_alerts: []}
      # One broker's reads are no longer seen.
      - {alertname: ResponseStoreEvictingYoungCursors, eval_time: 31m, exp_alerts: *young-cursors}

  - name: mostly over budget fires through dips, and when runs find twice the budget
    interval: 1m
    input_series:
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 1+0x19 0+0x4 1+0x19 0+0x4 1+0x19}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 0+0x70}
      - {series: 'response_store_broker_budget_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 2e10+0x70}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 2.2e11+0x70}
    alert_rule_test:
      - {alertname: ResponseStoreOverBudget, eval_time: 40m, exp_alerts: []}
      - {alertname: ResponseStoreMostlyOverBudget, eval_time: 29m, exp_alerts: []}
      - alertname: ResponseStoreMostlyOverBudget
        eval_time: 47m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: broker-0}
            exp_annotations:
              summary: The budget does not hold broker broker-0, which was over it for most of the last hour.
              description: "To find the writer: kubectl response-store inspect pinot -n data"
              runbook_url: docs/operations.md#responsestoremostlyoverbudget
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: broker-1}
            exp_annotations:
              summary: The budget does not hold broker broker-1, which was over it for most of the last hour.
              description: "To find the writer: kubectl response-store inspect pinot -n data"
              runbook_url: docs/operations.md#responsestoremostlyoverbudget

  - name: over budget is quiet for one spell, a small overshoot, a broker that has left, and a guarded policy
    interval: 1m
    input_series:
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+0x39 1+0x19 0+0x30}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 0+0x90}
      - {series: 'response_store_broker_budget_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 2e10+0x90}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 3e10+0x90}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-2"}', values: 1+0x59 stale}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="safe", broker="broker-0"}', values: 1+0x90}
      - {series: 'response_store_policy_guarded{job="operator", policy_namespace="data", policy="safe"}', values: 1+0x90}
    alert_rule_test:
      - {alertname: ResponseStoreMostlyOverBudget, eval_time: 75m, exp_alerts: []}
      - {alertname: ResponseStoreOverBudget, eval_time: 75m, exp_alerts: []}

  - name: keeps growing fires with no limit or a dry one, and outlasts a failover
    interval: 1m
    input_series:
      - {series: 'response_store_broker_disk_bytes{job="operator", pod="a", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+16777216x119 stale}
      - {series: 'response_store_broker_disk_bytes{job="operator", pod="b", policy_namespace="data", policy="pinot", broker="broker-0"}', values: _x120 2013265920+16777216x180}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="trial", broker="broker-0"}', values: 0+16777216x300}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="trial", broker="broker-0"}', values: 1e11+0x300}
      - {series: 'response_store_policy_dry_run{job="operator", policy_namespace="data", policy="trial"}', values: 1+0x300}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="guarded", broker="broker-0"}', values: 0+16777216x300}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="guarded", broker="broker-0"}', values: 1e11+0x300}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="budgeted", broker="broker-0"}', values: 0+16777216x300}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="budgeted", broker="broker-0"}', values: 0+0x300}
    alert_rule_test:
      - {alertname: ResponseStoreKeepsGrowing, eval_time: 239m, exp_alerts: []}
      - alertname: ResponseStoreKeepsGrowing
        eval_time: 240m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: pinot, broker: broker-0}
            exp_annotations:
              summary: The store of broker broker-0 grows by 960MiB an hour, and nothing limits it.
              description: "To choose a size: kubectl response-store inspect pinot -n data"
              runbook_url: docs/operations.md#responsestorekeepsgrowing
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, policy_namespace: data, policy: trial, broker: broker-0}
            exp_annotations:
              summary: The store of broker broker-0 grows by 960MiB an hour, and nothing limits it.
              description: "To choose a size: kubectl response-store inspect trial -n data"
              runbook_url: docs/operations.md#responsestorekeepsgrowing

  - name: keeps growing is quiet for a store that fills until its responses expire, and below the day's peak
    interval: 1m
    input_series:
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+1e8x59 6e9+0x300}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 5e10 0+1e8x360}
    alert_rule_test:
      - {alertname: ResponseStoreKeepsGrowing, eval_time: 240m, exp_alerts: []}
      - {alertname: ResponseStoreKeepsGrowing, eval_time: 360m, exp_alerts: []}

  - name: a suspended policy raises nothing
    interval: 1m
    input_series:
      - {series: 'response_store_policy_suspended{job="operator", policy_namespace="data", policy="pinot"}', values: 1+0x120}
      - {series: 'response_store_policy_created_timestamp_seconds{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x120}
      - {series: 'response_store_policy_ready{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x120}
      - {series: 'response_store_consecutive_interruptions{job="operator", policy_namespace="data", policy="pinot"}', values: 3+0x120}
      - {series: 'response_store_broker_listed{job="operator", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+0x120}
      - {series: 'response_store_broker_over_budget{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 1+0x120}
      - {series: 'response_store_policy_guarded{job="operator", policy_namespace="data", policy="pinot"}', values: 0+0x120}
      - {series: 'response_store_broker_capacity_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 1e9+0x120}
      - {series: 'response_store_broker_disk_bytes{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 1e9+0x120}
      - {series: 'response_store_broker_sidecar_used{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 0+0x120}
      - {series: 'response_store_broker_responses{job="operator", policy_namespace="data", policy="pinot", broker="broker-1"}', values: 7+0x120}
    alert_rule_test:
      - {alertname: ResponseStoreNearCapacity, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreSidecarNotUsed, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreNotGuarded, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreMostlyOverBudget, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreNoRecentSuccess, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreBrokerNotListed, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreOverBudget, eval_time: 2h, exp_alerts: []}
      - {alertname: ResponseStoreRunsInterrupted, eval_time: 2h, exp_alerts: []}

  - name: a firing alert rides through two minutes in which no replica has its series
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a"}', values: 1+0x9 stale}
      - {series: 'response_store_leader{job="operator", pod="b"}', values: 0+0x11 1+0x10}
      - {series: 'response_store_policy_guarded{job="operator", pod="a", policy_namespace="data", policy="pinot"}', values: 0+0x9 stale}
      - {series: 'response_store_policy_guarded{job="operator", pod="b", policy_namespace="data", policy="pinot"}', values: _x12 0+0x10}
    alert_rule_test:
      - alertname: ResponseStoreNotGuarded
        eval_time: 11m
        exp_alerts: &not-guarded
          - exp_labels: *policy
            exp_annotations:
              summary: A burst could fill a broker of policy data/pinot.
              description: "Guarded says why: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorenotguarded
      - {alertname: ResponseStoreNotGuarded, eval_time: 15m, exp_alerts: *not-guarded}

  - name: a cluster that is healthy, suspended or dry hides no other, whatever the label is called
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a", fleet="sick"}', values: 1+0x70}
      - {series: 'response_store_policy_guarded{job="operator", pod="a", fleet="sick", policy_namespace="data", policy="pinot"}', values: 0+0x70}
      - {series: 'response_store_broker_listed{job="operator", pod="a", fleet="sick", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 0+0x70}
      - {series: 'response_store_policy_guarded{job="operator", pod="b", fleet="well", policy_namespace="data", policy="pinot"}', values: 1+0x70}
      - {series: 'response_store_broker_listed{job="operator", pod="b", fleet="well", policy_namespace="data", policy="pinot", broker="broker-0"}', values: 1+0x70}
      - {series: 'response_store_policy_suspended{job="operator", pod="c", fleet="paused", policy_namespace="data", policy="pinot"}', values: 1+0x70}
      - {series: 'response_store_policy_dry_run{job="operator", pod="d", fleet="trial", policy_namespace="data", policy="pinot"}', values: 1+0x70}
    alert_rule_test:
      - alertname: ResponseStoreNotGuarded
        eval_time: 5m
        exp_alerts: &sick
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, fleet: sick, policy_namespace: data, policy: pinot}
            exp_annotations:
              summary: A burst could fill a broker of policy data/pinot.
              description: "Guarded says why: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorenotguarded
      - alertname: ResponseStoreBrokerNotListed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, job: response-store-operator, fleet: sick, policy_namespace: data, policy: pinot, broker: broker-0}
            exp_annotations:
              summary: Broker broker-0 cannot be listed, so nothing on it is deleted.
              description: "For the cause: kubectl -n data describe rsp pinot"
              runbook_url: docs/operations.md#responsestorebrokernotlisted

  - name: an alert rides through its own cluster's failover, while another cluster has a leader
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a", fleet="sick"}', values: 1+0x9 stale}
      - {series: 'response_store_leader{job="operator", pod="b", fleet="well"}', values: 1+0x20}
      - {series: 'response_store_policy_guarded{job="operator", pod="a", fleet="sick", policy_namespace="data", policy="pinot"}', values: 0+0x9 stale}
    alert_rule_test:
      - {alertname: ResponseStoreNotGuarded, eval_time: 11m, exp_alerts: *sick}

  - name: no leader names the cluster whose replicas have gone, and no standby with a label of its own
    interval: 1m
    input_series:
      - {series: 'response_store_leader{job="operator", pod="a", cluster="sick"}', values: 1+0x9 stale}
      - {series: 'response_store_leader{job="operator", pod="b", cluster="well", rack="1"}', values: 1+0x30}
      - {series: 'response_store_leader{job="operator", pod="c", cluster="well", rack="2"}', values: 0+0x30}
    alert_rule_test:
      - alertname: ResponseStoreNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, job: response-store-operator, cluster: sick}
            exp_annotations:
              summary: No replica leads, so no response store is cleaned.
              description: Check the operator's pods, their logs and the Lease.
              runbook_url: docs/operations.md#responsestorenoleader
