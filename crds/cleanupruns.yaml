---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cleanupruns.responsestore.dev
spec:
  group: responsestore.dev
  names:
    kind: CleanupRun
    plural: cleanupruns
    shortNames:
    - rsrun
    singular: cleanuprun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policy
      name: Policy
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.listed
      name: Listed
      type: integer
    - jsonPath: .status.deleted
      name: Deleted
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.runner.identity
      name: Runner
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A CleanupRun is one run of a ResponseStorePolicy, and its record. Create one to run a policy now.
        properties:
          spec:
            description: Which policy to run, and how this run differs from it. It cannot be changed.
            properties:
              brokers:
                description: Only these brokers, by the names that status gives them.
                items:
                  maxLength: 512
                  minLength: 1
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              dryRun:
                default: false
                description: Report what would be deleted, and delete nothing. A dry-run policy makes every run dry.
                type: boolean
              freeTo:
                description: Bring each broker's disk size down to this, at once, taking from the largest tables first. `minAge` yields to it.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a size of at least 1Mi, such as 500Mi or 10Gi (no B; a bare 20 is 20 bytes, and 500m is half a byte)
                  rule: 'type(self) == int ? self >= 1048576 : isQuantity(self) && !quantity(self).isLessThan(quantity(''1Mi''))'
              policy:
                description: The ResponseStorePolicy to run, in the same namespace.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
              retention:
                description: Fields that replace those of the policy's retention, for this run.
                properties:
                  maxAge:
                    description: Delete responses of this age or older.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                  maxResponsesPerBroker:
                    description: Delete the oldest responses until each broker lists no more than this many.
                    minimum: 1
                    type: integer
                  maxSizePerBroker:
                    description: Delete the oldest responses until each broker's responses take no more than this on disk. It must be at least 1Mi.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size of at least 1Mi, such as 500Mi or 10Gi (no B; a bare 20 is 20 bytes, and 500m is half a byte)
                      rule: 'type(self) == int ? self >= 1048576 : isQuantity(self) && !quantity(self).isLessThan(quantity(''1Mi''))'
                  minAge:
                    description: 'Age limits and budgets never take a response younger than this. Default: 1m.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                  tables:
                    description: Age limits for single tables, in place of `maxAge`. A query on several tables gets the shortest of their limits.
                    items:
                      properties:
                        maxAge:
                          description: Delete this table's responses of this age or older.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                            rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                        name:
                          description: The table's name, in any letter case. Outside the default database, write `db.table`.
                          maxLength: 200
                          type: string
                      required:
                      - maxAge
                      - name
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .maxAge
                        message: write a maxAge above zero, or leave it out for no limit
                        rule: self.maxAge.matches('[1-9]')
                      - fieldPath: .name
                        message: write one table's name, with no spaces or wildcards
                        rule: self.name.matches(r'^[^\s*,]+$')
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-validations:
                - fieldPath: .maxAge
                  message: write a maxAge above zero, or leave it out for no limit
                  rule: '!has(self.maxAge) || type(self.maxAge) != string || self.maxAge.matches(''[1-9]'')'
                - fieldPath: .tables
                  message: name each table once; _OFFLINE and _REALTIME are the same table
                  rule: '!has(self.tables) || self.tables.all(a, self.tables.exists_one(b, a.name.replace(''_OFFLINE'', ''_REALTIME'') in [b.name.replace(''_OFFLINE'', ''_REALTIME''), b.name + ''_REALTIME'']))'
            required:
            - policy
            type: object
            x-kubernetes-validations:
            - message: 'a run''s spec is immutable: create a new CleanupRun'
              rule: self == oldSelf
          status:
            default:
              phase: Pending
            description: What the run has done. The counts of an interrupted run are lower bounds.
            properties:
              alreadyGone:
                default: 0
                description: Selected responses that were gone when their turn came.
                minimum: 0
                type: integer
              brokerCount:
                description: How many brokers were found.
                minimum: 0
                type: integer
              brokers:
                description: At most 50 brokers, failures first.
                items:
                  properties:
                    alreadyGone:
                      default: 0
                      description: Selected responses that were gone when their turn came.
                      minimum: 0
                      type: integer
                    bytesFreed:
                      default: 0
                      description: The size on disk of the deleted responses.
                      minimum: 0
                      type: integer
                    capacityBytes:
                      description: The room that its store has, under a guard that knows it.
                      minimum: 0
                      type: integer
                    deleted:
                      default: 0
                      description: Responses deleted.
                      minimum: 0
                      type: integer
                    diskBytes:
                      description: What its responses took on disk when the run first listed it.
                      minimum: 0
                      type: integer
                    error:
                      description: What went wrong.
                      type: string
                    failed:
                      default: 0
                      description: Selected responses that could not be deleted.
                      minimum: 0
                      type: integer
                    listed:
                      default: 0
                      description: Responses listed, each counted once.
                      minimum: 0
                      type: integer
                    name:
                      description: The broker's pod, Pinot instance name or URL.
                      type: string
                    reclaimed:
                      default: 0
                      description: Of those, the responses of brokers that have left a shared store.
                      minimum: 0
                      type: integer
                    remainingBytes:
                      description: The sum of their `bytesWritten`, as Pinot counts it.
                      minimum: 0
                      type: integer
                    remainingDiskBytes:
                      description: What they take now.
                      minimum: 0
                      type: integer
                    remainingResponses:
                      description: Listed responses that are still there, less skipped ones. Absent if the broker was not listed.
                      minimum: 0
                      type: integer
                    rules:
                      description: What each rule deleted or, in a dry run, would delete.
                      properties:
                        expired:
                          default:
                            bytes: 0
                            responses: 0
                          description: Past Pinot's own expiry.
                          properties:
                            bytes:
                              default: 0
                              description: Their size on disk.
                              minimum: 0
                              type: integer
                            responses:
                              default: 0
                              description: How many responses.
                              minimum: 0
                              type: integer
                          type: object
                        overBudget:
                          default:
                            bytes: 0
                            responses: 0
                          description: The oldest on a broker that was over budget.
                          properties:
                            bytes:
                              default: 0
                              description: Their size on disk.
                              minimum: 0
                              type: integer
                            responses:
                              default: 0
                              description: How many responses.
                              minimum: 0
                              type: integer
                          type: object
                        pressure:
                          default:
                            bytes: 0
                            responses: 0
                          description: Taken from the tables that hold the most, on a broker at its guard's high mark or above `freeTo`.
                          properties:
                            bytes:
                              default: 0
                              description: Their size on disk.
                              minimum: 0
                              type: integer
                            responses:
                              default: 0
                              description: How many responses.
                              minimum: 0
                              type: integer
                          type: object
                        tooOld:
                          default:
                            bytes: 0
                            responses: 0
                          description: Past `maxAge` or a table's limit.
                          properties:
                            bytes:
                              default: 0
                              description: Their size on disk.
                              minimum: 0
                              type: integer
                            responses:
                              default: 0
                              description: How many responses.
                              minimum: 0
                              type: integer
                          type: object
                      type: object
                    skipped:
                      default: 0
                      description: Entries that were kept because their id or times make no sense.
                      minimum: 0
                      type: integer
                    wouldDelete:
                      default: 0
                      description: Responses that a dry run selected.
                      minimum: 0
                      type: integer
                    wouldFreeBytes:
                      default: 0
                      description: The size on disk of the responses that a dry run selected.
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              budget:
                description: Whether the run left every broker within its budget. Absent without a budget.
                properties:
                  message:
                    description: The same, for people.
                    type: string
                  reason:
                    description: Why, in one word.
                    type: string
                  within:
                    description: Unknown if a broker was not listed.
                    enum:
                    - 'True'
                    - 'False'
                    - Unknown
                    type: string
                required:
                - message
                - reason
                - within
                type: object
              bytesFreed:
                default: 0
                description: The size on disk of the deleted responses.
                minimum: 0
                type: integer
              completionTime:
                description: When the run ended, or was reaped.
                format: date-time
                type: string
              conditions:
                description: Complete and Failed, as on a Job.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deleted:
                default: 0
                description: Responses deleted.
                minimum: 0
                type: integer
              deletions:
                description: The deleted responses that were unexpired, or had been read within ten minutes.
                properties:
                  compact:
                    description: The others, by their ids alone, in up to 100 KiB.
                    items:
                      description: Responses that one rule took through one broker within one minute.
                      properties:
                        broker:
                          description: The broker that they were deleted through.
                          type: string
                        firstId:
                          description: The lowest `requestId`.
                          type: string
                        gaps:
                          description: |-
                            The distance from each id to the next, in base 32 with the lowest digit first. A number's
                            last digit is one of 0-9 and a-v, and its other digits are of A-Z, w-z, "-" and "_".
                          type: string
                        minute:
                          description: The start of that minute, by the broker's clock.
                          format: date-time
                          type: string
                        rule:
                          description: The rule that took them.
                          enum:
                          - expired
                          - tooOld
                          - overBudget
                          - pressure
                          type: string
                      required:
                      - broker
                      - firstId
                      - minute
                      - rule
                      type: object
                    type: array
                  omitted:
                    default: 0
                    description: How many more there were.
                    minimum: 0
                    type: integer
                  responses:
                    description: |-
                      At most 200, in detail: first those that were paged, the most recently read of them first,
                      and then the largest.
                    items:
                      properties:
                        age:
                          description: Its age when it was deleted, such as 1m30s.
                          type: string
                        broker:
                          description: The broker that it was deleted through.
                          type: string
                        bytes:
                          description: Its size on disk.
                          minimum: 0
                          type: integer
                        id:
                          description: Its `requestId`. It is written here only after the response is gone.
                          type: string
                        lastReadTime:
                          description: When a client last fetched a page of it, if a sidecar saw that.
                          format: date-time
                          type: string
                        rule:
                          description: The rule that took it.
                          enum:
                          - expired
                          - tooOld
                          - overBudget
                          - pressure
                          type: string
                        tables:
                          description: The tables that it was queried from. "(other)" stands for any past the fourth.
                          items:
                            type: string
                          type: array
                        time:
                          description: When it was deleted, by the broker's clock.
                          format: date-time
                          type: string
                        watched:
                          description: Whether a sidecar was watching it for reads. If not, it may have been read unseen.
                          type: boolean
                      required:
                      - age
                      - broker
                      - bytes
                      - id
                      - rule
                      - tables
                      - time
                      type: object
                    type: array
                type: object
              dryRun:
                default: false
                description: Whether the run was dry, by its own spec or by the policy's.
                type: boolean
              evicted:
                description: The 10 tables that lost the most unexpired responses or, in a dry run, would.
                items:
                  properties:
                    bytes:
                      default: 0
                      description: Their size on disk.
                      minimum: 0
                      type: integer
                    name:
                      description: The table, or "(none)". A query on several tables counts for each.
                      type: string
                    responses:
                      default: 0
                      description: How many responses.
                      minimum: 0
                      type: integer
                    youngestAge:
                      description: The age of the youngest of them, such as 1m30s.
                      type: string
                  required:
                  - name
                  - youngestAge
                  type: object
                type: array
              failed:
                default: 0
                description: Selected responses that could not be deleted.
                minimum: 0
                type: integer
              largestTables:
                description: The 10 tables that take the most disk space, as listed before any delete.
                items:
                  properties:
                    bytes:
                      default: 0
                      description: Their size on disk.
                      minimum: 0
                      type: integer
                    name:
                      description: The table, without _OFFLINE or _REALTIME. A query on several tables counts for each.
                      type: string
                    responses:
                      default: 0
                      description: How many responses.
                      minimum: 0
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              listed:
                default: 0
                description: Responses listed, each counted once.
                minimum: 0
                type: integer
              message:
                description: The same, for people.
                type: string
              notes:
                description: What is worth knowing and is no failure, such as a table rule that matched nothing.
                items:
                  type: string
                type: array
              phase:
                default: Pending
                description: Pending, Running, or one of the final phases, which never change.
                enum:
                - Pending
                - Running
                - Succeeded
                - PartiallyFailed
                - Failed
                type: string
              policyGeneration:
                description: The generation of the policy that was run.
                format: int64
                type: integer
              reason:
                description: Why the run ended as it did, in one word.
                type: string
              reclaimed:
                default: 0
                description: Of those, the responses of brokers that have left a shared store.
                minimum: 0
                type: integer
              rules:
                description: What each rule deleted or, in a dry run, would delete.
                properties:
                  expired:
                    default:
                      bytes: 0
                      responses: 0
                    description: Past Pinot's own expiry.
                    properties:
                      bytes:
                        default: 0
                        description: Their size on disk.
                        minimum: 0
                        type: integer
                      responses:
                        default: 0
                        description: How many responses.
                        minimum: 0
                        type: integer
                    type: object
                  overBudget:
                    default:
                      bytes: 0
                      responses: 0
                    description: The oldest on a broker that was over budget.
                    properties:
                      bytes:
                        default: 0
                        description: Their size on disk.
                        minimum: 0
                        type: integer
                      responses:
                        default: 0
                        description: How many responses.
                        minimum: 0
                        type: integer
                    type: object
                  pressure:
                    default:
                      bytes: 0
                      responses: 0
                    description: Taken from the tables that hold the most, on a broker at its guard's high mark or above `freeTo`.
                    properties:
                      bytes:
                        default: 0
                        description: Their size on disk.
                        minimum: 0
                        type: integer
                      responses:
                        default: 0
                        description: How many responses.
                        minimum: 0
                        type: integer
                    type: object
                  tooOld:
                    default:
                      bytes: 0
                      responses: 0
                    description: Past `maxAge` or a table's limit.
                    properties:
                      bytes:
                        default: 0
                        description: Their size on disk.
                        minimum: 0
                        type: integer
                      responses:
                        default: 0
                        description: How many responses.
                        minimum: 0
                        type: integer
                    type: object
                type: object
              runner:
                description: The process that executes the run.
                properties:
                  identity:
                    default: ''
                    description: Its identity in the Lease.
                    type: string
                  lease:
                    default: ''
                    description: The Lease, as namespace/name.
                    type: string
                  term:
                    default: 0
                    description: The Lease's `leaseTransitions` when it was acquired.
                    format: int32
                    type: integer
                type: object
              skipped:
                default: 0
                description: Entries that were kept because their id or times make no sense.
                minimum: 0
                type: integer
              startTime:
                description: When the run began.
                format: date-time
                type: string
              wouldDelete:
                default: 0
                description: Responses that a dry run selected.
                minimum: 0
                type: integer
              wouldFreeBytes:
                default: 0
                description: The size on disk of the responses that a dry run selected.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: CleanupRun
        type: object
        x-kubernetes-validations:
        - message: 'a final phase never changes: create a new CleanupRun'
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in [''Pending'', ''Running''] || has(self.status) && has(self.status.phase) && self.status.phase == oldSelf.status.phase'
    served: true
    storage: true
    subresources:
      status: {}
