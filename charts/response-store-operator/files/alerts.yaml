# The PrometheusRule template puts the release's matchers in place of $release, and adds labels and
# the runbook link. `for` and the severity are here too, because --reuse-values leaves a new alert
# without values.
#
# $replica stands for the labels that tell the operator's pods apart. Every query drops those, so
# that an alert outlasts a failover, and keeps all others, so that no cluster hides another.

- alert: ResponseStoreNearCapacity
  for: 1m
  labels: {severity: critical}
  # The value is the size to free the broker to: 60 % of its capacity, in Mi.
  expr: |-
    clamp_min(floor(max without ($replica) (response_store_broker_capacity_bytes{$release}) * 0.6 / 2^20), 1)
    and max without ($replica) (
      response_store_broker_disk_bytes{$release} / response_store_broker_capacity_bytes{$release}
    ) > 0.9
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: The store of broker {{ $labels.broker }} is over 90 % full.
    # A controller chooses a broker's name, and this line is pasted into a shell.
    description: >-
      To free it: kubectl response-store free {{ $labels.policy }}
      {{ if match "^[A-Za-z0-9][A-Za-z0-9_.:/-]*$" $labels.broker }}{{ $labels.broker }}{{ else }}'{{ reReplaceAll "'" "" $labels.broker }}'{{ end }}
      --to {{ printf "%.0f" $value }}Mi -n {{ $labels.policy_namespace }}
      (if the policy is dry, first: kubectl patch rsp {{ $labels.policy }} -n {{ $labels.policy_namespace }} --type merge -p '{"spec":{"dryRun":false}}')

- alert: ResponseStoreNotGuarded
  for: 5m
  labels: {severity: warning}
  expr: |-
    max without ($replica) (response_store_policy_guarded{$release}) == 0
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
    unless ignoring ($replica, broker) response_store_policy_dry_run{$release} == 1
  annotations:
    summary: A burst could fill a broker of policy {{ $labels.policy_namespace }}/{{ $labels.policy }}.
    description: "Guarded says why: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreEvictingYoungCursors
  for: 1m
  labels: {severity: warning}
  # Where every broker's sidecar sees reads, only paged cursors count. Otherwise their age has to do.
  expr: |-
    (
      sum without ($replica, paged, le) (
        increase(response_store_evicted_idle_seconds_bucket{$release, paged="true", le=~"300(.0)?"}[10m])
      ) > 0
      or (
        min without ($replica) (
          response_store_youngest_evicted_age_seconds{$release} < response_store_policy_min_age_seconds{$release}
        )
        unless ignoring ($replica, broker) (
          response_store_broker_responses_being_read{$release}
          unless ignoring (broker) (
            response_store_broker_disk_bytes{$release} unless response_store_broker_responses_being_read{$release}
          )
        )
      )
    )
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Policy {{ $labels.policy_namespace }}/{{ $labels.policy }} evicts cursors that clients are likely to come back to.
    description: "To find the writer: kubectl response-store inspect {{ $labels.policy }} -n {{ $labels.policy_namespace }}"

- alert: ResponseStoreMostlyOverBudget
  for: 30m
  labels: {severity: warning}
  # A busy store passes its budget between any two runs, so what runs find counts from twice that.
  # Looks see every such overshoot, and a guard makes it harmless.
  expr: |-
    (
      avg_over_time((max without ($replica) (response_store_broker_over_budget{$release}))[1h:1m]) > 0.5
      or avg_over_time((max without ($replica) (
        response_store_broker_disk_bytes{$release} > bool 2 * response_store_broker_budget_bytes{$release}
      ))[1h:1m]) > 0.5
    )
    and ignoring ($replica) response_store_broker_over_budget{$release}
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
    unless ignoring ($replica, broker) response_store_policy_dry_run{$release} == 1
    unless ignoring ($replica, broker) response_store_policy_guarded{$release} == 1
  annotations:
    summary: The budget does not hold broker {{ $labels.broker }}, which was over it for most of the last hour.
    description: "To find the writer: kubectl response-store inspect {{ $labels.policy }} -n {{ $labels.policy_namespace }}"

- alert: ResponseStoreKeepsGrowing
  for: 3h
  labels: {severity: warning}
  # Against the day's peak, so that every morning's rise is not news.
  expr: |-
    max without ($replica) (response_store_broker_disk_bytes{$release})
    - max without ($replica) (max_over_time(response_store_broker_disk_bytes{$release}[1d] offset 1h))
    > 64 * 2^20
    unless ignoring ($replica) (
      (response_store_broker_over_budget{$release} or response_store_broker_capacity_bytes{$release})
      unless ignoring ($replica, broker) response_store_policy_dry_run{$release} == 1
    )
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: The store of broker {{ $labels.broker }} grows by {{ humanize1024 $value }}B an hour, and nothing limits it.
    description: "To choose a size: kubectl response-store inspect {{ $labels.policy }} -n {{ $labels.policy_namespace }}"

- alert: ResponseStoreNoLeader
  for: 5m
  labels: {severity: critical}
  # This one names the labels to keep, as $cluster. If it kept an unknown label of a pod, it would
  # fire for the standby. A cluster that has vanished is remembered for a day.
  expr: |-
    (
      group by ($cluster) (last_over_time(response_store_leader{$release}[1d]))
      unless on ($cluster) response_store_leader{$release} == 1
    )
    or absent_over_time(response_store_leader{$release}[1d])
  annotations:
    summary: No replica leads, so no response store is cleaned.
    description: Check the operator's pods, their logs and the Lease.

- alert: ResponseStoreNamespaceNotWatched
  for: 15m
  labels: {severity: warning}
  # Its policies have no series, so no other alert can fire for them.
  expr: max without ($replica) (response_store_namespace_watched{$release}) == 0
  annotations:
    summary: No policy in namespace {{ $labels.watched_namespace }} is served.
    description: The namespace, or the operator's Role in it, is gone.

- alert: ResponseStoreNoRecentSuccess
  for: 15m
  labels: {severity: warning}
  # Age alone would fire between the runs of a daily schedule.
  expr: |-
    time() - (
      max without ($replica) (response_store_last_success_timestamp_seconds{$release})
      or max without ($replica) (response_store_policy_created_timestamp_seconds{$release})
    ) > 3600
    and ignoring ($replica, broker) response_store_policy_ready{$release} == 0
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Policy {{ $labels.policy_namespace }}/{{ $labels.policy }} keeps failing.
    description: "For the cause: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreRunOverdue
  for: 90m
  labels: {severity: warning}
  # A minute's grace, or a policy with a short interval could look overdue at every scrape.
  expr: time() - max without ($replica) (response_store_next_run_timestamp_seconds{$release}) > 60
  annotations:
    summary: The next run of policy {{ $labels.policy_namespace }}/{{ $labels.policy }} has not started.
    description: "Look for an unfinished run: kubectl -n {{ $labels.policy_namespace }} get rsrun"

- alert: ResponseStoreBrokerNotListed
  for: 1h
  labels: {severity: warning}
  expr: |-
    max without ($replica) (response_store_broker_listed{$release}) == 0
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Broker {{ $labels.broker }} cannot be listed, so nothing on it is deleted.
    description: "For the cause: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreSidecarNotUsed
  for: 15m
  labels: {severity: warning}
  # A sidecar is trusted once it shows a response that its broker has, which takes a response.
  expr: |-
    max without ($replica) (response_store_broker_sidecar_used{$release}) == 0
    and max without ($replica) (response_store_broker_responses{$release}) > 0
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Broker {{ $labels.broker }} is listed through Pinot, because its sidecar cannot be used.
    description: "For the cause: kubectl response-store inspect {{ $labels.policy }} -n {{ $labels.policy_namespace }}"

- alert: ResponseStoreOverBudget
  for: 30m
  labels: {severity: warning}
  expr: |-
    max without ($replica) (response_store_broker_over_budget{$release}) == 1
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
    unless ignoring ($replica, broker) response_store_policy_dry_run{$release} == 1
    unless ignoring ($replica, broker) response_store_policy_guarded{$release} == 1
  annotations:
    summary: Runs leave broker {{ $labels.broker }} over its budget.
    description: "WithinBudget says why: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreRunsInterrupted
  for: 5m
  labels: {severity: warning}
  expr: |-
    max without ($replica) (response_store_consecutive_interruptions{$release}) >= 3
    unless ignoring ($replica, broker) response_store_policy_suspended{$release} == 1
  annotations:
    summary: The last {{ $value }} runs of policy {{ $labels.policy_namespace }}/{{ $labels.policy }} were interrupted.
    description: Check whether the operator's pods are killed for memory, or lose the Lease.
