---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: responsestorepolicies.responsestore.dev
spec:
  group: responsestore.dev
  names:
    kind: ResponseStorePolicy
    plural: responsestorepolicies
    shortNames:
    - rsp
    singular: responsestorepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Guarded")].status
      name: Guarded
      type: string
    - jsonPath: .status.brokers
      name: Brokers
      type: integer
    - jsonPath: .status.lastRun.time
      name: Last run
      type: date
    - jsonPath: .status.totals.deleted
      name: Deleted
      type: integer
    - jsonPath: .status.totals.freed
      name: Freed
      type: string
    - jsonPath: .status.nextRunTime
      name: Next run
      type: string
    - jsonPath: .status.conditions[?(@.type=="WithinBudget")].status
      name: Within budget
      priority: 1
      type: string
    - jsonPath: .status.activeRun
      name: Active run
      priority: 1
      type: string
    - jsonPath: .status.fullest.broker
      name: Fullest
      priority: 1
      type: string
    - jsonPath: .status.fullest.used
      name: Used
      type: string
    - jsonPath: .status.fullest.limit
      name: Limit
      type: string
    - jsonPath: .status.message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ResponseStorePolicy keeps the response stores of a set of Apache Pinot brokers clean.
        properties:
          spec:
            description: Says which Pinot brokers to clean, when, and which of their stored responses to delete.
            properties:
              brokers:
                description: Where the brokers are. Set exactly one field.
                properties:
                  controllers:
                    description: The online brokers that a Pinot controller names.
                    properties:
                      brokerPort:
                        description: |-
                          The port of every broker. Default: the one that the controller gives, which is the plain one
                          if a broker has both.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                      brokerScheme:
                        description: 'How brokers are spoken to. Default: http.'
                        enum:
                        - http
                        - https
                        type: string
                      tenant:
                        description: 'Only this tenant''s brokers. Default: those of every tenant.'
                        maxLength: 253
                        minLength: 1
                        type: string
                      urls:
                        description: Pinot controllers. Any one that answers is enough.
                        items:
                          maxLength: 512
                          type: string
                          x-kubernetes-validations:
                          - message: write a URL such as http://pinot-broker-0:8099, with no user, password, query or fragment
                            rule: self.matches(r'^https?://[^/@?#\\\s][^@?#\\\s]*$') && isURL(self) && url(self).getHostname() != '' && (url(self).getPort() == '' || double(url(self).getPort()) <= 65535.0)
                        maxItems: 256
                        minItems: 1
                        type: array
                    required:
                    - urls
                    type: object
                  pods:
                    description: The pods that a selector matches in the policy's namespace.
                    properties:
                      port:
                        description: 'A container port''s name, or a number. Default: 8099.'
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a port's name, or a number from 1 to 65535
                          rule: 'type(self) == string && !self.matches(''^[0-9]+$'') ? self.matches(''^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'') : int(self) >= 1 && int(self) <= 65535'
                      scheme:
                        description: 'How brokers are spoken to. Default: http.'
                        enum:
                        - http
                        - https
                        type: string
                      selector:
                        description: Selects the broker pods. It must not be empty.
                        properties:
                          matchExpressions:
                            description: Requirements that a pod's labels must meet.
                            items:
                              properties:
                                key:
                                  description: The label.
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: At least one for In and NotIn; none for Exists and DoesNotExist.
                                  items:
                                    type: string
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                            type: array
                          matchLabels:
                            additionalProperties:
                              type: string
                            description: Labels that a pod must have.
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: 'an empty selector matches every pod: write matchLabels such as {component: broker}'
                          rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
                    required:
                    - selector
                    type: object
                  service:
                    description: The pods behind a Service in the policy's namespace. Each pod is addressed by itself.
                    properties:
                      name:
                        description: The Service's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      port:
                        description: 'A port of the Service, by name or number. Default: its only port, else the one named `broker`.'
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a port's name, or a number from 1 to 65535
                          rule: 'type(self) == string && !self.matches(''^[0-9]+$'') ? self.matches(''^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'') : int(self) >= 1 && int(self) <= 65535'
                      scheme:
                        description: 'How brokers are spoken to. Default: http.'
                        enum:
                        - http
                        - https
                        type: string
                    required:
                    - name
                    type: object
                  urls:
                    description: Fixed addresses, one per broker; never a load balancer.
                    items:
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: write a URL such as http://pinot-broker-0:8099, with no user, password, query or fragment
                        rule: self.matches(r'^https?://[^/@?#\\\s][^@?#\\\s]*$') && isURL(self) && url(self).getHostname() != '' && (url(self).getPort() == '' || double(url(self).getPort()) <= 65535.0)
                    maxItems: 256
                    minItems: 1
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set exactly one of service, pods, controllers and urls
                  rule: '[has(self.service), has(self.pods), has(self.controllers), has(self.urls)].exists_one(set, set)'
              connection:
                description: Credentials and TLS. Secrets are in the policy's namespace, labelled responsestore.dev/credentials=true.
                properties:
                  controllerCredentialsSecret:
                    description: 'The same, for controllers that have their own login. Default: `credentialsSecret`.'
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  credentialsSecret:
                    description: A Secret with the keys `username` and `password`, or `token`.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  serverName:
                    description: 'The name to verify in a broker''s certificate. Default: the broker''s DNS name, else its address.'
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  tlsSecret:
                    description: A Secret with `ca.crt`; with `tls.crt` and `tls.key` for mutual TLS.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                type: object
              dryRun:
                description: Report what would be deleted, and delete nothing.
                type: boolean
              guard:
                description: Keeps each broker's store from filling. The guard checks the store between runs. At the high mark, it deletes responses of the tables that hold the most, until the store is at the low mark.
                properties:
                  capacity:
                    description: 'The disk space that each broker''s store may use, such as 10Gi. With `auto`, it is read from the pod''s ephemeral-storage limit, emptyDir or claim. Default: auto.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write auto, or a size of at least 1Mi, such as 500Mi or 10Gi (no B; 500m is half a byte)
                      rule: 'type(self) == int ? self >= 1048576 : self == ''auto'' || isQuantity(self) && !quantity(self).isLessThan(quantity(''1Mi''))'
                  highPercent:
                    description: The high mark, as a percentage of the capacity. The guard starts to delete here. If neither mark is written, it is 80, or as low as 50 while a surge of writes needs the headroom.
                    minimum: 0
                    type: integer
                  lowPercent:
                    description: 'The low mark, as a percentage of the capacity. The guard stops here. Default: 60, or three quarters of a high mark that the guard has lowered.'
                    minimum: 0
                    type: integer
                  maxWriteRate:
                    description: 'The most that a broker can write in one second. A higher value makes the guard check more often. Default: 250Mi if the policy has a sidecar, and otherwise 100Mi.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size of at least 1Mi, such as 500Mi or 10Gi (no B; a bare 20 is 20 bytes, and 500m is half a byte)
                      rule: 'type(self) == int ? self >= 1048576 : isQuantity(self) && !quantity(self).isLessThan(quantity(''1Mi''))'
                  path:
                    description: 'The store''s directory in the broker''s container, or its URI. The operator uses it to find the store''s volume. Default: /tmp/broker/responseStore/data.'
                    maxLength: 4096
                    type: string
                  tables:
                    description: Tables that may hold more, or less, than the others before the guard evicts from them.
                    items:
                      properties:
                        name:
                          description: The table's name, in any letter case. Outside the default database, write `db.table`.
                          maxLength: 128
                          type: string
                        weight:
                          description: A whole number from 1 to 10000. A table of weight 1000 may hold ten times as much as one with the default weight of 100.
                          format: double
                          type: number
                      required:
                      - name
                      - weight
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .weight
                        message: write a weight that is a whole number from 1 to 10000
                        rule: self.weight >= 1.0 && self.weight <= 10000.0 && self.weight == double(int(self.weight))
                      - fieldPath: .name
                        message: write one table's name, with no spaces or wildcards
                        rule: self.name.matches(r'^[^\s*,]+$')
                    maxItems: 100
                    type: array
                type: object
                x-kubernetes-validations:
                - fieldPath: .highPercent
                  message: write a whole percentage from 1 to 99
                  rule: '!has(self.highPercent) || self.highPercent >= 1 && self.highPercent <= 99'
                - fieldPath: .lowPercent
                  message: write a whole percentage from 1 to 99
                  rule: '!has(self.lowPercent) || self.lowPercent >= 1 && self.lowPercent <= 99'
                - message: write a lowPercent below highPercent (by default they are 60 and 80)
                  rule: '(has(self.lowPercent) ? self.lowPercent : 60) < (has(self.highPercent) ? self.highPercent : 80)'
                - fieldPath: .path
                  message: write an absolute path with no '..', such as /tmp/broker/responseStore/data, or a URI
                  rule: '!has(self.path) || self.path.matches(''^([a-zA-Z][a-zA-Z0-9+.-]*:)?/'') && !(self.path + ''/'').contains(''/../'')'
                - fieldPath: .tables
                  message: name each table once; _OFFLINE and _REALTIME are the same table
                  rule: '!has(self.tables) || self.tables.all(a, self.tables.exists_one(b, a.name.lowerAscii().replace(''_offline'', '''').replace(''_realtime'', '''').replace(''default.'', '''') == b.name.lowerAscii().replace(''_offline'', '''').replace(''_realtime'', '''').replace(''default.'', '''')))'
              history:
                description: How many finished scheduled runs to keep. Runs that users create are never pruned.
                properties:
                  evicting:
                    description: 'Runs that deleted unexpired responses to keep, apart from the others. Default: 10.'
                    maximum: 100
                    minimum: 0
                    type: integer
                  failed:
                    description: 'Failed and partially failed runs to keep. Default: 5.'
                    maximum: 100
                    minimum: 0
                    type: integer
                  succeeded:
                    description: 'Succeeded runs to keep. Default: 3.'
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              interval:
                description: 'The time between runs, at least 1s. Default: 5m, unless `schedule` is set.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                  rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
              limits:
                description: How much load a run puts on the brokers, and how long it waits for them.
                properties:
                  brokersAtOnce:
                    description: 'How many brokers a run cleans at the same time. Default: 32.'
                    maximum: 256
                    minimum: 1
                    type: integer
                  concurrency:
                    description: 'The most deletes that are sent to one broker at the same time. Default: 4, which the guard raises up to 64 while a store grows in spite of its deletes.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  deletesPerSecond:
                    description: 'The most deletes a second, per broker. Default: no limit.'
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  listTimeout:
                    description: 'The time for one listing of a broker. Default: 5m.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                  requestTimeout:
                    description: 'The time for connecting, for one delete, and for one question to a controller. Default: 10s.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                  retryFor:
                    description: 'How long to keep trying a broker, or discovery, that makes no progress. Default: 2m.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                  runTimeout:
                    description: 'The time for a whole run. Default: 1h.'
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a whole number and a unit (ms, s, m, h or d), such as 30s, 5m or 1h30m
                      rule: type(self) == string && self.matches('^([0-9]{1,9}(ms|s|m|h|d))+$')
                type: object
                x-kubernetes-validations:
                - fieldPath: .requestTimeout
                  message: write a timeout above zero
                  rule: '!has(self.requestTimeout) || type(self.requestTimeout) != string || self.requestTimeout.matches(''[1-9]'')'
                - fieldPath: .listTimeout
                  message: write a timeout above zero
                  rule: '!has(self.listTimeout) || type(self.listTimeout) != string || self.listTimeout.matches(''[1-9]'')'
                - fieldPath: .runTimeout
                  message: write a timeout above zero
                  rule: '!has(self.runTimeout) || type(self.runTimeout) != string || self.runTimeout.matches(''[1-9]'')'
              retention:
                description: What to delete besides expired responses, which are always deleted.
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
              schedule:
                description: 'When to run: five-field cron, or @hourly, @daily, @weekly, @monthly, @yearly.'
                maxLength: 256
                type: string
              sharedStore:
                description: The brokers keep their responses in one directory. The guard's capacity is then that of the whole store. With a sidecar, the responses of departed brokers are deleted too.
                type: boolean
              sidecar:
                description: Reads each broker's store through the sidecar in its pod, instead of through Pinot's list. Pinot's list is used while a sidecar does not answer.
                properties:
                  port:
                    description: 'The sidecar''s port, on each broker''s own host. Default: 8199.'
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  scheme:
                    description: 'Whether the sidecar speaks http or https. With https, its certificate must be the `sidecar.crt` of tokenSecret, or if there is none, pass the policy''s tlsSecret and serverName. Default: https if there is a `sidecar.crt`, or else the scheme of the brokers.'
                    enum:
                    - http
                    - https
                    type: string
                  tokenSecret:
                    description: A Secret with the key `token`, labelled responsestore.dev/credentials=true. It is required if the policy has a credentialsSecret, and must be another Secret.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write a name of lower-case letters, digits, '-' and '.', with no namespace or port
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                type: object
              suspend:
                description: Stop the active run and schedule no more. A CleanupRun that a user creates still runs.
                type: boolean
              timeZone:
                description: 'The IANA time zone of `schedule`. Default: UTC.'
                maxLength: 64
                type: string
            required:
            - brokers
            type: object
            x-kubernetes-validations:
            - message: set interval or schedule, not both
              rule: '!(has(self.interval) && has(self.schedule))'
            - fieldPath: .timeZone
              message: 'timeZone needs a schedule: add one, or remove timeZone'
              rule: '!has(self.timeZone) || has(self.schedule)'
            - fieldPath: .interval
              message: write an interval of at least 1s
              rule: '!has(self.interval) || type(self.interval) != string || !self.interval.matches(''^(0+[smhd])*(0*[0-9]{1,3}ms)?$'')'
            - fieldPath: .guard.capacity
              message: 'the default, auto, reads each broker''s pod: use brokers.service or brokers.pods, or write a size such as capacity: 10Gi'
              rule: '!has(self.guard) || has(self.guard.capacity) && (type(self.guard.capacity) != string || self.guard.capacity != ''auto'') || has(self.brokers.service) || has(self.brokers.pods)'
            - fieldPath: .sidecar
              message: 'set sidecar.tokenSecret: an id is enough to fetch a result, so a sidecar needs a token where Pinot has a login'
              rule: '!has(self.sidecar) || has(self.sidecar.tokenSecret) || !has(self.connection) || !has(self.connection.credentialsSecret)'
            - fieldPath: .sidecar.tokenSecret
              message: give the sidecar a Secret of its own, so that Pinot's credentials are never sent to it
              rule: '!has(self.sidecar) || !has(self.sidecar.tokenSecret) || !has(self.connection) || !(has(self.connection.credentialsSecret) && self.connection.credentialsSecret == self.sidecar.tokenSecret || has(self.connection.controllerCredentialsSecret) && self.connection.controllerCredentialsSecret == self.sidecar.tokenSecret)'
          status:
            default:
              observedGeneration: -1
            description: What the operator has done for this policy, and what it does next.
            properties:
              activeGuardRun:
                description: The same for the guard's run, which runs beside it.
                type: string
              activeRun:
                description: The CleanupRun that is under way, or that has ended and is not yet in `totals`.
                type: string
              brokers:
                description: How many brokers were last found.
                minimum: 0
                type: integer
              conditions:
                description: Ready; with a budget, WithinBudget; with a guard, Guarded.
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
              consecutiveFailures:
                default: 0
                description: Runs of this generation that have failed since the last one that succeeded.
                minimum: 0
                type: integer
              fullest:
                description: The broker that was nearest its limit when it was last listed. A guard updates this when the size changes by 5% of the capacity.
                properties:
                  broker:
                    default: ''
                    description: Its name.
                    type: string
                  highMark:
                    description: The size at which its guard starts to delete.
                    type: string
                  limit:
                    default: ''
                    description: Its guard's capacity, else the size budget, else none.
                    type: string
                  used:
                    default: ''
                    description: The size of its store on disk.
                    type: string
                type: object
              lastRun:
                description: The run that ended last.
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
                  deleted:
                    default: 0
                    description: Responses deleted.
                    minimum: 0
                    type: integer
                  dryRun:
                    default: false
                    description: Whether it was a dry run.
                    type: boolean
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
                    description: The CleanupRun's name.
                    type: string
                  phase:
                    description: How it ended.
                    enum:
                    - Pending
                    - Running
                    - Succeeded
                    - PartiallyFailed
                    - Failed
                    type: string
                  reason:
                    default: ''
                    description: Why, in one word.
                    type: string
                  reclaimed:
                    default: 0
                    description: Of those, the responses of brokers that have left a shared store.
                    minimum: 0
                    type: integer
                  skipped:
                    default: 0
                    description: Entries that were kept because their id or times make no sense.
                    minimum: 0
                    type: integer
                  time:
                    description: When it ended.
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
                required:
                - name
                - phase
                - time
                type: object
              lastSuccessTime:
                description: When a run last succeeded that was not dry and had no overrides.
                format: date-time
                type: string
              message:
                description: 'What matters most just now: why the brokers are not guarded, what the guard is evicting, or how the last run ended.'
                type: string
              nextRunTime:
                description: When the next scheduled run is due. Absent while suspended or invalid.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              overlapsWith:
                description: Other policies that delete from some of the same brokers.
                items:
                  type: string
                type: array
              scheduling:
                default:
                  interruptions: 0
                  sequence: 0
                  trial: false
                description: The scheduler's own notes.
                properties:
                  interruptions:
                    default: 0
                    description: Runs that were interrupted in a row.
                    minimum: 0
                    type: integer
                  readyByRuns:
                    description: What Ready would be, while an unknown capacity makes it False.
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
                  refusals:
                    items:
                      description: Brokers have refused a delete with the same credentials, and have taken none since. A new leader starts from this.
                      properties:
                        brokers:
                          description: Their names.
                          items:
                            type: string
                          type: array
                        fingerprint:
                          description: Tells these credentials from later ones. It is salted with the UIDs of their Secrets, so it cannot confirm a guess at a password.
                          type: string
                        message:
                          description: What the first of them said.
                          type: string
                      required:
                      - brokers
                      - fingerprint
                      - message
                      type: object
                    type: array
                  regularRunTime:
                    description: The next regular run. `nextRunTime` is earlier for a retry or a new generation.
                    format: date-time
                    type: string
                  retryBrokers:
                    description: The brokers that failed. A run before `regularRunTime` sweeps only these.
                    items:
                      type: string
                    type: array
                  sequence:
                    default: 0
                    description: How many regular runs have ended. It numbers the next scheduled run.
                    minimum: 0
                    type: integer
                  surge:
                    description: The surge that a new leader or a changed spec starts from. One that was measured over Pinot's slow lists is left out.
                    properties:
                      brokers:
                        description: A hash of `spec.brokers`, since it says nothing of other brokers.
                        type: string
                      bytes:
                        description: Its size on disk.
                        minimum: 0
                        type: integer
                      time:
                        description: When it was seen.
                        format: date-time
                        type: string
                    required:
                    - brokers
                    - bytes
                    - time
                    type: object
                  trial:
                    default: false
                    description: Runs before `regularRunTime` are dry, because this generation's schedule has not come yet.
                    type: boolean
                type: object
              surge:
                description: The most that the guard has seen written to one store within its reaction time, in the last 25 hours. A store needs twice as much above its high mark.
                type: string
              surgeTime:
                description: When that surge was seen.
                format: date-time
                type: string
              totals:
                default:
                  bytesFreed: 0
                  deleted: 0
                  freed: ''
                description: Sums over all runs of this policy.
                properties:
                  bytesFreed:
                    default: 0
                    description: Their size on disk, in bytes.
                    minimum: 0
                    type: integer
                  deleted:
                    default: 0
                    description: Responses deleted.
                    minimum: 0
                    type: integer
                  freed:
                    default: ''
                    description: The same, for people.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: ResponseStorePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
