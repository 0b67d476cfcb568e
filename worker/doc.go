// Package worker is the role that reads and audits the slices which the pool's plan assigns to it.
//
// A worker needs only Redis and the API server, since the policies come with the plan. It deletes findings and feed entries
// only on a watch event or after a complete list. The ledger refuses its writes once a shard has a new owner.
// The caller supplies the clients, and runs the kube.Probe.
//
// A Worker runs one session at a time. The session follows the plan, sends heartbeats, and has a sliceRunner for each
// slice. A sliceRunner connects up to three goroutines with eventQueues:
//
//	a light kind:     API server --> reader ------------------------------> evaluator --> findings
//
//	with a feed:      API server --> reader --> objectWriter --- keys ----> evaluator --> findings
//	                                                 |                          ^         (if it is audited)
//	                                                 +---> feed --- objects ----+
//
//	a heavy kind:     API server --> reader --> objectWriter --> partitions (and a second objectWriter, if it has a feed)
//
//	one partition:    partition ------------------------------------------> evaluator --> findings
//
// An objectWriter never waits for an evaluator, so a slow policy does not delay replication or the inventory.
package worker
