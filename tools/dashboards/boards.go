package main

// Every coordinator reports the whole pool, hence max. Workers report their own part, hence sum.

func pool() board {
	const owners = `max by (shard, worker) (shardkeeper_shard_owner_info{})`
	return board{name: "pool", title: "Pool", panels: []panel{
		coverage(),
		tile("Leader", "", query{"{{instance}}", `shardkeeper_leader{} == 1`}).TextMode("name").NoValue("NONE"),
		tile("Workers", "", query{expr: `max(shardkeeper_workers{})`}),
		alertTile("Unowned shards", "Shards with slices that no living worker holds.", 1,
			query{expr: `max(shardkeeper_unowned_shards{})`}),
		graph("Gaps", "Problems that keep the audit from being complete.", count, query{"gaps", `max(shardkeeper_gaps{})`}),
		graph("Leadership", "1 for the coordinator that leads.", count, query{"{{instance}}", `max by (instance) (shardkeeper_leader{})`}),
		graph("Workers", "Wanted is what the steady load and the backlog call for.", count,
			query{"members", `max(shardkeeper_workers{})`}, query{"wanted", `max(shardkeeper_workers_wanted{})`}),
		graph("Balance", "Each worker's objects, weighted by what they cost to read and to evaluate.", count,
			query{"{{worker}}", `sum by (worker) (` + owners + ` * on (shard) group_left max by (shard) (shardkeeper_shard_load{}))`}),
		graph("Handovers", "Shards taken from a worker, and the slices that are being listed or audited anew.", count,
			query{"shards moved", `sum(increase(shardkeeper_shard_moves_total{}[]))`},
			query{"slices resyncing", `sum(shardkeeper_shard_resyncing_slices{})`}),
		graph("Writes to the cluster", "A fight is an object on which another client keeps undoing them.", count,
			query{"{{type}}: {{outcome}}", `sum by (type, outcome) (increase(shardkeeper_writes_total{}[]))`},
			query{"fights", `sum(shardkeeper_write_fights{})`}),
		graph("CPU", "In cores.", count, query{"{{instance}}", `sum by (instance) (rate(process_cpu_seconds_total{}[]))`}),
		graph("Memory", "", size, query{"{{instance}}", `max by (instance) (process_resident_memory_bytes{})`}),
	}}
}

func shards() board {
	const (
		objects    = `max by (shard) (shardkeeper_shard_objects{})`
		lag        = `max by (shard) (shardkeeper_shard_lag_seconds{})`
		backlog    = `sum by (shard) (shardkeeper_shard_backlog{})`
		evaluating = `sum by (shard) (rate(shardkeeper_shard_evaluation_seconds_total{}[]))`
		readers    = `max by (shard) (shardkeeper_shard_readers{})`
		failing    = `sum by (shard) (shardkeeper_shard_failing_slices{})`
	)
	// The owner is on the left, since two coordinators may name different ones during a handover.
	owned := func(expr string) string {
		return `max by (shard, worker) (shardkeeper_shard_owner_info{}) * on (shard) group_left ` + expr
	}
	return board{name: "shards", title: "Shards", panels: []panel{
		coverage(),
		alertTile("Unowned shards", "They are not in the table.", 1, query{expr: `max(shardkeeper_unowned_shards{})`}),
		alertTile("Longest lag", "Age of the oldest change that is not committed.", 1.5,
			query{expr: `max(shardkeeper_shard_lag_seconds{})`}).Unit(seconds),
		alertTile("Failing slices", "Slices that cannot be read or written.", 1, query{expr: `sum(shardkeeper_shard_failing_slices{})`}),
		heatMap("Evaluation time", "The share of a core that each shard takes.", share, evaluating),
		heatMap("Lag", "Age of the oldest change that is not committed.", seconds, lag),
		grid("Shards", "Those that have slices, and a living worker.",
			column{"objects", count, owned(objects)},
			column{"slices", count, owned(`max by (shard) (shardkeeper_shard_slices{})`)},
			column{"lag", seconds, owned(lag)},
			column{"backlog", count, owned(backlog)},
			column{"evaluation time", share, owned(evaluating)},
			column{"evaluations", perSecond, owned(`sum by (shard) (rate(shardkeeper_shard_evaluations_total{}[]))`)},
			column{"failing slices", count, owned(failing)}),
		graph("Readers", "Heavy kinds that each worker reads into partitions.", count,
			query{"{{worker}}", `sum by (worker) (` + owned(readers) + `)`}),
		graph("Partitions", "Partitions that each worker evaluates.", count,
			query{"{{worker}}", `sum by (worker) (` + owned(`max by (shard) (shardkeeper_shard_partitions{})`) + `)`}),
		graph("Lag of readers", "The shards that hold a heavy kind's reader. More workers do not help a reader.", seconds,
			query{"{{shard}}", lag + ` and on (shard) ` + readers + ` > 0`}),
		graph("Largest backlogs", "Objects that wait to be evaluated.", count, query{"{{shard}}", `topk(10, ` + backlog + `)`}),
		graph("Errors", "Slices that cannot be read or written. shardkeeper status names them.", count,
			query{"{{shard}}", `topk(10, ` + failing + `)`}),
		graph("Lists begun", "A quiet cluster has none.", perSecond, query{"lists", `sum(rate(shardkeeper_shard_lists_total{}[]))`}),
		graph("Writes to the ledger", "", perSecond, query{"objects", `sum(rate(shardkeeper_shard_writes_total{}[]))`}),
	}}
}

func findings() board {
	const (
		byAction   = `max by (enforcement_action) (shardkeeper_violations{})`
		violations = `max by (kind, name) (shardkeeper_constraint_violations{})`
		failures   = `max by (kind, name) (shardkeeper_constraint_errors{})`
		evaluating = `sum by (kind, name) (rate(shardkeeper_constraint_evaluation_seconds_total{}[]))`
		open       = `max by (owner, severity) (shardkeeper_open_findings{})`
		constraint = "{{kind}}/{{name}}"
	)
	return board{name: "findings", title: "Findings", panels: []panel{
		coverage(),
		tile("Violations", "Failed evaluations are included.", query{expr: `sum(` + byAction + `)`}),
		tile("Of them, deny", "", query{expr: `max(shardkeeper_violations{enforcement_action="deny"})`}),
		alertTile("Failed evaluations", "These objects have no verdict.", 1, query{expr: `sum(` + failures + `)`}),
		graph("By action", "", count, query{"{{enforcement_action}}", byAction}),
		graph("By constraint", "The ten with the most.", count, query{constraint, `topk(10, ` + violations + `)`}),
		graph("By severity", "Exempt findings are left out.", count, query{"{{severity}}", `sum by (severity) (` + open + `)`}),
		graph("By owner", "The ten with the most. Exempt findings are left out.", count,
			query{"{{owner}}", `topk(10, sum by (owner) (` + open + `))`}),
		graph("Exemptions", "shardkeeper exemptions lists them.", count,
			query{"{{state}}", `max by (state) (shardkeeper_exemptions{})`},
			query{"exempt findings", `max(shardkeeper_exempt_findings{})`}),
		graph("Notifications", "Empty if the pool has no targets.", count,
			query{"{{target}}: {{result}}", `sum by (target, result) (increase(shardkeeper_notification_attempts_total{}[]))`},
			query{"{{target}}: queued", `max by (target) (shardkeeper_notifications_queued{})`}),
		grid("Constraints", "shardkeeper violations --constraint KIND/NAME lists the findings.",
			column{"violations", count, violations},
			column{"failed evaluations", count, failures},
			column{"evaluation time", share, evaluating},
			column{"evaluations", perSecond, `sum by (kind, name) (rate(shardkeeper_constraint_evaluations_total{}[]))`},
			column{"remembered verdicts", perSecond, `sum by (kind, name) (rate(shardkeeper_constraint_hits_total{}[]))`}),
		graph("Costliest constraints", "The share of a core that each takes.", share,
			query{constraint, `topk(10, ` + evaluating + `)`}).Span(full),
	}}
}

func opas() board {
	const lag = `max(shardkeeper_opa_max_lag_seconds{})`
	return board{name: "opas", title: "OPAs", panels: []panel{
		coverage(),
		tile("Whole", "An OPA that fetches bundles counts only if it reports its status.",
			query{expr: `max(shardkeeper_opas{state="whole"})`}),
		alertTile("Failing", "shardkeeper status names them.", 1, query{expr: `max(shardkeeper_opas{state="failing"})`}),
		alertTile("Longest lag", "Age of the oldest change that any OPA lacks.", 30, query{expr: lag}).Unit(seconds),
		graph("OPAs", "", count, query{"{{state}}", `max by (state) (shardkeeper_opas{})`}),
		graph("Lag", "Age of the oldest change that any OPA lacks.", seconds, query{"longest", lag}),
		graph("Bundles", "All OPAs share each encoding.", perSecond,
			query{"{{bundle}}: {{type}}s sent", `sum by (bundle, type) (rate(shardkeeper_bundle_downloads_total{}[]))`},
			query{"{{bundle}}: {{type}}s encoded", `sum by (bundle, type) (rate(shardkeeper_bundle_encodings_total{}[]))`}),
		graph("Open requests for bundles", "Each long-polling OPA has one.", count,
			query{"{{instance}}", `sum by (instance) (shardkeeper_bundle_requests{})`}),
	}}
}
