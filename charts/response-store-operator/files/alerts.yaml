# The PrometheusRule template puts the release's matchers in place of $release, and adds `for`,
# labels and the runbook link. Every query drops the pod, so that an alert outlasts a failover.

- alert: ResponseStoreNoLeader
  expr: absent(response_store_leader{$release} == 1)
  annotations:
    summary: No replica leads, so no response store is cleaned.
    description: Check the operator's pods, their logs and the Lease.

- alert: ResponseStoreNoRecentSuccess
  # Age alone would fire between the runs of a daily schedule.
  expr: |-
    time() - (
      max by (policy_namespace, policy) (response_store_last_success_timestamp_seconds{$release})
      or max by (policy_namespace, policy) (response_store_policy_created_timestamp_seconds{$release})
    ) > 3600
    and on (policy_namespace, policy) response_store_policy_ready{$release} == 0
    unless on (policy_namespace, policy) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Policy {{ $labels.policy_namespace }}/{{ $labels.policy }} keeps failing.
    description: "For the cause: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreRunOverdue
  # A minute's grace, or a policy with a short interval could look overdue at every scrape.
  expr: time() - max by (policy_namespace, policy) (response_store_next_run_timestamp_seconds{$release}) > 60
  annotations:
    summary: The next run of policy {{ $labels.policy_namespace }}/{{ $labels.policy }} has not started.
    description: "Look for an unfinished run: kubectl -n {{ $labels.policy_namespace }} get rsrun"

- alert: ResponseStoreBrokerNotListed
  expr: |-
    max by (policy_namespace, policy, broker) (response_store_broker_listed{$release}) == 0
    unless on (policy_namespace, policy) response_store_policy_suspended{$release} == 1
  annotations:
    summary: Broker {{ $labels.broker }} cannot be listed, so nothing on it is deleted.
    description: "For the cause: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreOverBudget
  expr: |-
    max by (policy_namespace, policy, broker) (response_store_broker_over_budget{$release}) == 1
    unless on (policy_namespace, policy) response_store_policy_suspended{$release} == 1
    unless on (policy_namespace, policy) response_store_policy_dry_run{$release} == 1
  annotations:
    summary: Runs leave broker {{ $labels.broker }} over its budget.
    description: "WithinBudget says why: kubectl -n {{ $labels.policy_namespace }} describe rsp {{ $labels.policy }}"

- alert: ResponseStoreRunsInterrupted
  expr: |-
    max by (policy_namespace, policy) (response_store_consecutive_interruptions{$release}) >= 3
    unless on (policy_namespace, policy) response_store_policy_suspended{$release} == 1
  annotations:
    summary: The last {{ $value }} runs of policy {{ $labels.policy_namespace }}/{{ $labels.policy }} were interrupted.
    description: Check whether the operator's pods are killed for memory, or lose the Lease.
