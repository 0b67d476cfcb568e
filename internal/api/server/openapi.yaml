openapi: 3.0.3
info:
  title: Shardkeeper
  version: v1
  description: >-
    The API of a Shardkeeper pool, as every coordinator serves it. Each answer says whether it is
    complete: no findings in an incomplete answer is not an all clear. Fields may be added. A route that
    takes parameters refuses an unknown one, and a repeated one that is not a list. A list selects what
    any of its up to 200 values does.

    Under --grant api=rbac, every route shows a Kubernetes user only the findings on kinds and namespaces that they may list.
  license: {name: Apache-2.0}
security:
  - bearer: []
  - {}

paths:
  /api/v1/status:
    get:
      operationId: getStatus
      summary: The pool's coverage and totals
      responses:
        "200":
          description: The status, whether or not the ledger can be read.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/violations:
    get:
      operationId: listViolations
      summary: A page of findings
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/action"
        - $ref: "#/components/parameters/workload"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - $ref: "#/components/parameters/exemption"
        - $ref: "#/components/parameters/exempt"
        - $ref: "#/components/parameters/namespaceSelector"
        - $ref: "#/components/parameters/olderThan"
        - $ref: "#/components/parameters/newerThan"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/continue"
      responses:
        "200":
          description: A page.
          content: {application/json: {schema: {$ref: "#/components/schemas/Page"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507": {$ref: "#/components/responses/TooManyFindings"}

  /api/v1/search:
    get:
      operationId: searchViolations
      summary: A page of findings, with counts of all that the filters select
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/action"
        - $ref: "#/components/parameters/workload"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - $ref: "#/components/parameters/exemption"
        - $ref: "#/components/parameters/exempt"
        - $ref: "#/components/parameters/namespaceSelector"
        - $ref: "#/components/parameters/olderThan"
        - $ref: "#/components/parameters/newerThan"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/search"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/continue"
      responses:
        "200":
          description: A page, by sort and then by constraint, kind, namespace and name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Matches"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507": {$ref: "#/components/responses/TooManyFindings"}

  /api/v1/export:
    get:
      operationId: exportViolations
      summary: All findings that the filters select, as one file
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/action"
        - $ref: "#/components/parameters/workload"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - $ref: "#/components/parameters/exemption"
        - $ref: "#/components/parameters/exempt"
        - $ref: "#/components/parameters/namespaceSelector"
        - $ref: "#/components/parameters/olderThan"
        - $ref: "#/components/parameters/newerThan"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/search"
        - {name: format, in: query, schema: {type: string, enum: [json, jsonl, csv], default: json}}
      responses:
        "200":
          description: The file. In JSON Lines, the schema is that of a line.
          headers:
            Content-Disposition:
              description: Names the file findings, or findings-INCOMPLETE.
              schema: {type: string}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Export"}}
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Finding"}}
            text/csv: {schema: {type: string}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507": {$ref: "#/components/responses/TooManyFindings"}

  /api/v1/history:
    get:
      operationId: getHistory
      summary: Findings as they were opened and resolved
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/action"
        - $ref: "#/components/parameters/workload"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - $ref: "#/components/parameters/exemption"
        - $ref: "#/components/parameters/exempt"
        - $ref: "#/components/parameters/namespaceSelector"
        - $ref: "#/components/parameters/olderThan"
        - $ref: "#/components/parameters/newerThan"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/search"
        - {name: since, in: query, description: "A duration such as 10m, or a past time in RFC 3339.", schema: {type: string}}
        - {name: after, in: query, description: "An event's cursor, from any replica. It excludes since.", schema: {type: string}}
        - name: event
          in: query
          description: Only these events on findings. Gaps are always sent.
          schema: {type: string, enum: [opened, resolved]}
        - name: tail
          in: query
          description: "Only the latest of the past events, up to this many or 16 MiB. A gap event stands for the others."
          schema: {type: integer, minimum: 1, maximum: 25000}
        - name: watch
          in: query
          description: "Go on for ten minutes. With neither since nor after, start now."
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: One event on each line, oldest first. An answer that does not end with a bookmark was cut short.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/trend:
    get:
      operationId: getTrend
      summary: The totals of the last 90 days, and how long fixes have taken
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - {name: since, in: query, description: "A duration, or a past time in RFC 3339.", schema: {type: string, default: 90d}}
        - {name: groupBy, in: query, schema: {type: string, enum: [severity, constraint, category, owner, namespace], default: severity}}
      responses:
        "200":
          description: The trend. While the ledger cannot be read, it is the last that this replica has served.
          content: {application/json: {schema: {$ref: "#/components/schemas/Trend"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/priorities:
    get:
      operationId: getPriorities
      summary: The workloads to fix first
      description: Exempt findings are left out, unless the parameter exempt says otherwise.
      parameters:
        - $ref: "#/components/parameters/constraint"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/action"
        - $ref: "#/components/parameters/workload"
        - $ref: "#/components/parameters/severity"
        - $ref: "#/components/parameters/category"
        - $ref: "#/components/parameters/owner"
        - $ref: "#/components/parameters/exemption"
        - $ref: "#/components/parameters/exempt"
        - $ref: "#/components/parameters/namespaceSelector"
        - $ref: "#/components/parameters/olderThan"
        - $ref: "#/components/parameters/newerThan"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/error"
        - $ref: "#/components/parameters/search"
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
      responses:
        "200":
          description: The workloads, by their highest severity and then by how many findings have that.
          content: {application/json: {schema: {$ref: "#/components/schemas/Priorities"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507": {$ref: "#/components/responses/TooManyFindings"}

  /api/v1/exemptions:
    get:
      operationId: listExemptions
      summary: Each Exemption, with the findings that it matches
      responses:
        "200":
          description: The Exemptions, by name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Exemptions"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507": {$ref: "#/components/responses/TooManyFindings"}

  /api/v1/constraints/{kind}/{name}:
    get:
      operationId: getConstraint
      summary: A constraint's definition, its cost, and how many objects pass and fail
      parameters:
        - {name: kind, in: path, required: true, schema: {type: string}}
        - {name: name, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The constraint.
          content: {application/json: {schema: {$ref: "#/components/schemas/Profile"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404":
          description: The pool has no such constraint.
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/pod-security:
    get:
      operationId: getPodSecurity
      summary: The strictest Pod Security level that each namespace could enforce, and the workloads that block the next
      responses:
        "200":
          description: The namespaces, by name.
          content: {application/json: {schema: {$ref: "#/components/schemas/PodSecurity"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404":
          description: The pool does not have --pod-security=restricted.
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}
        "507":
          description: There are too many findings to search.
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}

  /api/v1/shards:
    get:
      operationId: getShards
      summary: Each shard's owner and load, and recent handovers
      responses:
        "200":
          description: The shards.
          content: {application/json: {schema: {$ref: "#/components/schemas/ShardMap"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/preview:
    post:
      operationId: preview
      summary: The findings that new, edited or deleted policies would add and remove
      description: Nothing is applied. It needs the preview grant, which the api grant does not include.
      parameters:
        - name: limit
          in: query
          description: The most findings in each list.
          schema: {type: integer, minimum: 1, maximum: 100000, default: 1000}
        - {name: timeout, in: query, description: "A duration, up to 5m.", schema: {type: string, default: 1m}}
      requestBody:
        required: true
        description: Up to 1,000 policy objects, in up to 4 MiB. Only JSON can delete one.
        content:
          application/json: {schema: {$ref: "#/components/schemas/Proposal"}}
          application/yaml: {schema: {type: string}}
      responses:
        "200":
          description: >-
            The difference.
            A policy that does not compile, one to delete that does not exist, or a worker that does not answer, is a gap in it.
          content: {application/json: {schema: {$ref: "#/components/schemas/Preview"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413":
          description: The body is too large.
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
        "415":
          description: The body has another media type.
          content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
        "429": {$ref: "#/components/responses/Busy"}
        "503": {$ref: "#/components/responses/NotReady"}

  /api/v1/openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: This document
      responses:
        "200":
          description: The document.
          content: {application/yaml: {schema: {type: string}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "Needed once the pool has any --grant."}

  parameters:
    constraint:
      name: constraint
      in: query
      description: "A constraint's name, its kind, or KIND/NAME."
      schema: {$ref: "#/components/schemas/Values"}
    namespace:
      name: namespace
      in: query
      description: "The object's namespace, or a Namespace's own name."
      schema: {$ref: "#/components/schemas/Values"}
    kind: {name: kind, in: query, description: "The object's kind, as kubectl names it.", schema: {$ref: "#/components/schemas/Values"}}
    action:
      name: action
      in: query
      description: The first three also select scoped findings that have them.
      schema: {type: array, items: {$ref: "#/components/schemas/Action"}}
    workload:
      name: workload
      in: query
      description: KIND/NAME of the object's workload, or of the object itself if it has none.
      schema: {$ref: "#/components/schemas/Values"}
    severity:
      name: severity
      in: query
      schema: {type: array, items: {type: string, enum: [critical, high, medium, low, info, none]}}
    category: {name: category, in: query, description: "A category, or none. A comma is part of the value.", schema: {$ref: "#/components/schemas/Values"}}
    owner: {name: owner, in: query, description: "An owner, or none. A comma is part of the value.", schema: {$ref: "#/components/schemas/Values"}}
    exemption:
      name: exemption
      in: query
      description: "The name of an Exemption that matches the finding, even if it has expired."
      schema: {$ref: "#/components/schemas/Values"}
    exempt: {name: exempt, in: query, description: Whether an Exemption excuses the finding now., schema: {type: boolean}}
    sort:
      name: sort
      in: query
      description: "The highest severity, or the oldest, comes first. A finding that lacks the field comes last."
      schema: {type: string, enum: [constraint, severity, category, owner, age], default: constraint}
    namespaceSelector:
      name: namespaceSelector
      in: query
      description: A label selector on the object's Namespace.
      schema: {type: string}
    olderThan:
      name: olderThan
      in: query
      description: "First seen at least this long ago: a duration such as 90m or 7d."
      schema: {type: string}
    newerThan: {name: newerThan, in: query, description: First seen at most this long ago., schema: {type: string}}
    scope: {name: scope, in: query, description: Whether the object is in a namespace., schema: {type: string, enum: [Cluster, Namespaced]}}
    error: {name: error, in: query, description: Whether the evaluation has failed., schema: {type: boolean}}
    search:
      name: search
      in: query
      description: >-
        Words and quoted phrases. Each must be in the message or in a name of the constraint, object or workload, in any case.
        More than 64 are taken for one phrase.
      schema: {type: string}
    limit:
      name: limit
      in: query
      description: A page also ends after 4 MiB of messages and details.
      schema: {type: integer, minimum: 1, maximum: 1000, default: 100}
    continue: {name: continue, in: query, description: "From the last page, with the same filters.", schema: {type: string}}

  responses:
    BadRequest:
      description: A parameter or the body is wrong.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    Unauthorized:
      description: The token is missing or not valid.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    Forbidden:
      description: The caller lacks the grant.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    Busy:
      description: Too many of these are under way.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    NotReady:
      description: The ledger cannot be read, or holds no finished audit.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}
    TooManyFindings:
      description: The findings do not fit in the index. /api/v1/violations still lists them.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}

  schemas:
    Action: {type: string, enum: [deny, dryrun, warn, scoped]}
    Actions: {type: object, description: Findings by action., additionalProperties: {type: integer}}
    Effective:
      type: object
      description: Findings by action, with a scoped one under each of its actions.
      additionalProperties: {type: integer}
    Values: {type: array, items: {type: string}}
    Complete: {type: boolean, description: False exactly when one of the problems is a gap.}
    Findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
    Problems: {type: array, items: {$ref: "#/components/schemas/Problem"}}
    Time: {type: string, format: date-time}

    Problem:
      type: object
      required: [severity, subject, message]
      properties:
        severity: {type: string, enum: [gap, note], description: A gap is something that should have been examined and was not.}
        code:
          type: string
          description: Why there is a problem. Later releases may add codes. It is absent if an earlier release reported the problem.
          x-extensible-enum: [
            PolicyInvalid, PolicyIgnored, PolicyWarning, PoliciesUnavailable, NoConstraints, NoMatch, ExpansionInvalid,
            MutatorNotApplied, NotEvaluated, SecretsNotAllowed, Unsupported, FileInvalid, NoObjects, NamespaceMissing,
            ScopeUnknown, NotExpanded, Excluded, NotServed, DiscoveryFailed, ReadFailed, InProgress, OutOfDate, NoLeader,
            NoWorker, WorkerFailed, LedgerUnavailable, Misconfigured, WriteFailed, WriteConflict, OPAFailed, BundleAnalysis, ProviderFailed,
            NotFound, NotVerified, Truncated, Interrupted]
        subject: {type: string, description: What the problem is about. Its wording may change.}
        about:
          type: object
          description: The subject, for programs. Which fields are set depends on its type.
          required: [type]
          properties:
            type:
              type: string
              x-extensible-enum: [
                constraint, template, object, api, resource, kind, file, configMapKey, rule, worker, opa, service, argument, component]
            group: {type: string}
            version: {type: string}
            kind: {type: string}
            name: {type: string}
        message: {type: string}

    Failure:
      type: object
      required: [error, complete]
      properties:
        error: {type: string}
        complete: {type: boolean, enum: [false]}
        problems: {$ref: "#/components/schemas/Problems"}

    Name:
      type: object
      required: [kind, name]
      properties:
        kind: {type: string}
        name: {type: string}

    Finding:
      type: object
      required: [constraint, object, enforcementAction, message, details, error]
      properties:
        constraint: {$ref: "#/components/schemas/Name"}
        object:
          type: object
          required: [group, version, kind, namespace, name]
          properties:
            group: {type: string}
            version: {type: string}
            kind: {type: string}
            namespace: {type: string}
            name: {type: string}
        enforcementAction: {$ref: "#/components/schemas/Action"}
        enforcementActions: {type: array, items: {type: string}, description: "The actions for audit, when the action is scoped."}
        message: {type: string}
        details: {nullable: true, description: Whatever the template has given.}
        error: {type: boolean, description: "The evaluation has failed, and the message says how."}
        workload: {$ref: "#/components/schemas/Name"}
        firstSeen: {$ref: "#/components/schemas/Time"}
        stale: {type: boolean, description: The finding may be out of date.}
        source:
          type: object
          description: Only from an audit of files.
          required: [file, line]
          properties:
            file: {type: string}
            line: {type: integer}
        baselined: {type: boolean, description: Only from an audit with a baseline.}
        change: {type: string, enum: [added, fixed, exempted], description: Only from a preview or from audit --against-cluster.}
        severity: {$ref: "#/components/schemas/Severity"}
        category: {type: string}
        remediation: {type: string}
        owner: {type: string, description: "The value under --owner-key, on the object or else on its Namespace."}
        exemption:
          type: object
          description: The Exemption that excuses the finding now.
          required: [name, reason, expiresAt]
          properties:
            name: {type: string}
            reason: {type: string}
            expiresAt: {$ref: "#/components/schemas/Time"}

    Severity: {type: string, enum: [critical, high, medium, low, info]}

    Status:
      type: object
      required: [complete, leader, workers, ready, violations, errors, stale, problems]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        leader: {type: string, description: "Empty while there is none, or poolUnknown is true."}
        poolUnknown:
          type: boolean
          description: "The ledger cannot be read, so leader, workers and opas are empty because they are not known."
        workers:
          type: array
          items:
            type: object
            required: [id, shards, slices, objects]
            properties:
              id: {type: string}
              shards: {type: integer}
              slices: {type: integer}
              objects: {type: integer}
              silent: {type: boolean, description: "Its heartbeats have stopped, and it has not yet been removed."}
        ready: {type: boolean, description: False while violations is null.}
        violations: {type: integer, nullable: true, description: The total of the last finished audit.}
        errors: {type: integer, description: How many of the violations are failed evaluations.}
        exempt: {type: integer, description: How many of the violations are exempt.}
        severities:
          type: object
          additionalProperties: {type: integer}
          description: "The others by severity, or none. The leader counts them every 2 s."
        viewer: {type: string, description: "The caller, if they see only what they may list. Nothing about the pool itself is then set."}
        notifications:
          type: array
          items:
            type: object
            required: [name, type, queued]
            properties:
              name: {type: string}
              type: {type: string, enum: [webhook, slack, alertmanager]}
              queued: {type: integer}
              lastDelivery: {$ref: "#/components/schemas/Time"}
              error: {type: string, description: Why the last attempt has failed.}
        stale: {type: boolean}
        asOf: {$ref: "#/components/schemas/Time"}
        lastComplete: {$ref: "#/components/schemas/Time"}
        problems: {$ref: "#/components/schemas/Problems"}
        constraints:
          type: array
          items:
            type: object
            required: [kind, name, violations, errors, stale]
            properties:
              kind: {type: string}
              name: {type: string}
              violations: {type: integer}
              errors: {type: integer}
              exempt: {type: integer}
              stale: {type: boolean}
              inStatus: {$ref: "#/components/schemas/InStatus"}
        kinds: {type: array, items: {$ref: "#/components/schemas/Kind"}}
        opas: {type: array, items: {$ref: "#/components/schemas/OPA"}}

    InStatus:
      type: object
      description: What the constraint's status holds in the cluster, and which field manager wrote it.
      required: [totalViolations]
      properties:
        totalViolations: {type: integer}
        auditTimestamp: {type: string}
        manager: {type: string}

    Kind:
      type: object
      required: [group, version, kind, audited, slices, partitions, reader, objects, stale]
      properties:
        group: {type: string}
        version: {type: string}
        kind: {type: string}
        audited: {type: boolean, description: "False for a kind that is only an input, or only replicated."}
        slices: {type: integer, description: "One for the reader, and one for each partition that is being evaluated."}
        partitions: {type: integer, description: "0 for a kind that is evaluated where it is read."}
        reader: {type: string, description: "The worker that lists and watches the kind. Empty if there is none."}
        objects: {type: integer, description: "While the kind is being listed again, or the ledger rebuilt, the last known count."}
        stale: {type: boolean}
        selection:
          type: object
          properties:
            namespace: {type: string}
            labelSelector: {type: string}
            fieldSelector: {type: string}
            keep: {type: array, items: {type: array, items: {type: string}}}
            drop: {type: array, items: {type: array, items: {type: string}}}

    OPA:
      type: object
      required: [id, revision, whole, lagSeconds]
      properties:
        id: {type: string}
        bundle: {type: string, description: Absent for an OPA that is pushed to.}
        revision: {type: string}
        whole: {type: boolean}
        lagSeconds: {type: number, description: The age of the oldest change that it lacks.}
        error: {type: string}
        gap: {type: boolean, description: Retrying will not fix the error.}

    Page:
      type: object
      required: [items, continue, complete, problems]
      properties:
        items: {$ref: "#/components/schemas/Findings"}
        continue: {type: string, description: Empty on the last page.}
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}

    Matches:
      type: object
      required:
        [items, continue, complete, problems, total, exempt, actions, effective, constraints, kinds, severities, categories,
         namespaces, namespaceCount, owners, ownerCount]
      properties:
        items: {$ref: "#/components/schemas/Findings"}
        continue: {type: string, description: Empty on the last page.}
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        total: {type: integer}
        exempt: {type: integer, description: How many of them are exempt.}
        severities: {$ref: "#/components/schemas/Ranking"}
        categories: {$ref: "#/components/schemas/Ranking"}
        owners: {$ref: "#/components/schemas/Ranking"}
        ownerCount: {type: integer, description: As namespaceCount.}
        actions: {$ref: "#/components/schemas/Actions"}
        effective: {$ref: "#/components/schemas/Effective"}
        constraints: {$ref: "#/components/schemas/Ranking"}
        kinds: {$ref: "#/components/schemas/Ranking"}
        namespaces: {$ref: "#/components/schemas/Ranking"}
        namespaceCount: {type: integer, description: "How many have findings. Of those, namespaces has the largest 500."}

    Ranking:
      type: array
      description: The largest first.
      items:
        type: object
        required: [name, findings, actions, effective]
        properties:
          name: {type: string}
          findings: {type: integer}
          actions: {$ref: "#/components/schemas/Actions"}
          effective: {$ref: "#/components/schemas/Effective"}

    Export:
      type: object
      required: [items, complete, problems]
      properties:
        items: {$ref: "#/components/schemas/Findings"}
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}

    Event:
      type: object
      required: [type, time, cursor]
      properties:
        type:
          type: string
          enum: [opened, resolved, dropped, gap, bookmark]
          description: >-
            The first two have a finding. dropped has the group and kind that are no longer audited.
            gap says why earlier events may be missing. bookmark has the pool's coverage.
        time: {$ref: "#/components/schemas/Time"}
        cursor: {type: string, description: Resumes after this event.}
        finding: {$ref: "#/components/schemas/Finding"}
        group: {type: string}
        kind: {type: string}
        reason: {type: string}
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}

    Trend:
      type: object
      required: [complete, problems, points, fixes]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        points:
          type: array
          description: The oldest first. Each holds until the next.
          items:
            type: object
            required: [time, complete, actions, exempt, groups]
            properties:
              time: {$ref: "#/components/schemas/Time"}
              complete: {type: boolean}
              actions:
                type: object
                nullable: true
                additionalProperties: {type: integer}
                description: All findings, exempt or not. Null while the totals are not known.
              exempt: {type: integer}
              groups:
                type: object
                additionalProperties: {type: integer}
                description: The findings that are not exempt, by groupBy. Groups beyond the largest 50 count as other.
        fixes:
          type: object
          description: "By severity, the violations that a workload has ceased to have in this time."
          additionalProperties:
            type: object
            required: [count, meanSeconds]
            properties:
              count: {type: integer}
              meanSeconds: {type: number, description: The mean time from when each was first seen.}

    Priorities:
      type: object
      required: [complete, problems, workloads, workloadCount]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        workloadCount: {type: integer, description: How many workloads have findings.}
        workloads:
          type: array
          items:
            type: object
            required: [namespace, workload, findings, firstSeen, constraints]
            properties:
              namespace: {type: string}
              workload: {$ref: "#/components/schemas/Name"}
              severity: {$ref: "#/components/schemas/Severity"}
              owner: {type: string}
              findings: {type: integer}
              firstSeen: {$ref: "#/components/schemas/Time"}
              constraints:
                type: array
                description: The highest severity first.
                items:
                  type: object
                  required: [findings, example]
                  properties:
                    findings: {type: integer}
                    example: {$ref: "#/components/schemas/Finding"}

    Exemptions:
      type: object
      required: [complete, problems, items]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        items:
          type: array
          items:
            type: object
            required: [name, reason, state, constraints, findings, examples, unused]
            properties:
              name: {type: string}
              reason: {type: string}
              expiresAt: {$ref: "#/components/schemas/Time"}
              state: {type: string, enum: [active, expiring, expired, invalid], description: It is expiring in its last 14 days.}
              error: {type: string, description: Why it is invalid.}
              constraints: {type: array, items: {$ref: "#/components/schemas/Name"}}
              match: {nullable: true, description: Its spec.match.}
              findings: {type: integer, description: "Those that it matches, even if it has expired or another matches them too."}
              examples: {$ref: "#/components/schemas/Findings"}
              unused: {type: boolean, description: It is valid and matches no finding. Never true in an incomplete answer.}

    Profile:
      type: object
      required: [kind, name, violations, errors, stale, complete, problems, title, description, origin, spec, failing, passing, cost]
      properties:
        kind: {type: string}
        name: {type: string}
        violations: {type: integer}
        errors: {type: integer}
        exempt: {type: integer}
        severity: {$ref: "#/components/schemas/Severity"}
        category: {type: string}
        remediation: {type: string}
        stale: {type: boolean}
        inStatus: {$ref: "#/components/schemas/InStatus"}
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        title: {type: string, description: "The annotation metadata.gatekeeper.sh/title, of the constraint or else its template."}
        description: {type: string, description: "The annotation description, likewise."}
        origin: {type: string, description: "A file and a line, or a resource of the cluster."}
        spec: {nullable: true, description: The constraint's own.}
        policySpec: {description: "For a binding, the spec of its ValidatingAdmissionPolicy."}
        failing: {type: integer, description: Objects with findings.}
        passing: {type: integer, nullable: true, description: Objects that it matches and has no finding on. Null when that is not known.}
        cost:
          type: object
          nullable: true
          description: Summed over the present workers, since each started.
          required: [matched, passing, failing, evaluations, remembered, seconds]
          properties:
            matched: {type: integer}
            passing: {type: integer}
            failing: {type: integer}
            evaluations: {type: integer}
            remembered: {type: integer}
            seconds: {type: number}

    PodSecurity:
      type: object
      required: [complete, problems, stale, namespaces]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        stale: {type: boolean, description: "Some Pods may not have been examined, so each level is only the most that is possible."}
        namespaces:
          type: array
          items:
            type: object
            required: [name, enforced, level, next, blockers, blockerCount]
            properties:
              name: {type: string}
              enforced: {type: string, description: "The value of its enforce label, or empty."}
              level: {type: string, enum: [privileged, baseline, restricted]}
              next: {type: string, description: Empty if the level is restricted.}
              blockerCount: {type: integer, description: The workloads that do not meet the next level.}
              blockers:
                type: array
                description: The first 50 of them.
                items:
                  type: object
                  required: [kind, name, checks]
                  properties:
                    kind: {type: string}
                    name: {type: string}
                    checks: {type: array, items: {type: string}}

    ShardMap:
      type: object
      required: [complete, problems, shards, handovers]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        shards:
          type: array
          items:
            type: object
            required: [id, owner, slices, objects, load, stale, kinds]
            properties:
              id: {type: integer}
              owner: {type: string, description: Empty unless a living worker holds it.}
              slices: {type: integer}
              objects: {type: integer}
              load: {type: integer, description: "Objects, each weighted by what it costs to read and to evaluate."}
              stale: {type: boolean}
              kinds: {type: array, items: {type: string}}
        handovers:
          type: array
          description: The last 200 of 90 days, the newest first.
          items:
            type: object
            required: [time, from, to, shards]
            properties:
              time: {$ref: "#/components/schemas/Time"}
              from: {type: string, description: Empty if no worker held them.}
              to: {type: string, description: Empty if no worker was left.}
              shards: {type: array, items: {type: integer}}

    Proposal:
      type: object
      properties:
        delete:
          type: array
          description: Policy objects to take away. A template takes its constraints with it, and an admission policy its bindings.
          items:
            type: object
            required: [kind, name]
            properties:
              kind: {type: string}
              name: {type: string}
              group: {type: string, description: Needed only if several objects have the kind and the name.}
              namespace: {type: string, description: Likewise.}
        documents:
          type: array
          items:
            type: object
            required: [object]
            properties:
              object: {type: object, description: "A template, a constraint or another policy object."}
              origin: {type: string, description: "Its file, for messages."}
              line: {type: integer}
              code:
                type: object
                description: Where each field with Rego or CEL, such as `spec.targets[0].rego`, starts in the file, for messages.
                additionalProperties:
                  type: object
                  required: [line]
                  properties:
                    line: {type: integer}
                    verbatim: {type: boolean, description: Each line of the code is one line of the file.}

    Preview:
      type: object
      required: [complete, problems, constraints, objects, shares, totals, namespaces, severities, added, removed, exempted, exempt, truncated]
      properties:
        complete: {$ref: "#/components/schemas/Complete"}
        problems: {$ref: "#/components/schemas/Problems"}
        constraints: {type: array, description: Those that the change affects., items: {$ref: "#/components/schemas/Name"}}
        objects: {type: integer, description: How many were compared.}
        shares:
          type: array
          items:
            type: object
            required: [worker, objects]
            properties:
              worker: {type: string}
              objects: {type: integer}
        totals: {$ref: "#/components/schemas/PreviewCounts"}
        severities:
          type: object
          description: The counts for each severity, and under "none" for findings without one.
          additionalProperties: {$ref: "#/components/schemas/PreviewCounts"}
        namespaces:
          type: array
          description: The most added first. The empty name is for cluster-scoped objects.
          items:
            type: object
            required: [name, added, addedDeny, addedErrors, removed, exempted, exempt]
            properties:
              name: {type: string}
              added: {type: integer}
              addedDeny: {type: integer}
              addedErrors: {type: integer}
              removed: {type: integer}
              exempted: {type: integer}
              exempt: {type: integer}
        added: {$ref: "#/components/schemas/Findings"}
        removed: {$ref: "#/components/schemas/Findings"}
        exempted: {$ref: "#/components/schemas/Findings"}
        exempt: {$ref: "#/components/schemas/Findings"}
        truncated: {type: boolean, description: The lists lack some. The counts never do.}

    PreviewCounts:
      type: object
      required: [added, addedDeny, addedErrors, removed, exempted, exempt]
      properties:
        added: {type: integer, description: "Findings that would appear, or lose their exemption."}
        addedDeny: {type: integer}
        addedErrors: {type: integer, description: "Failed evaluations, which count under their action too."}
        removed: {type: integer}
        exempted: {type: integer, description: "Findings that would stay, and that an Exemption would begin to excuse."}
        exempt: {type: integer, description: "Exempt findings that would appear or go. They are in no other count."}
