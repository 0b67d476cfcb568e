// Package worker is the role that reads and audits the slices which the pool's plan assigns to it.
//
// A worker needs only Redis and the API server, since the policies come with the plan. It deletes findings and feed entries
// only on a watch event or after a complete list. The ledger refuses its writes once a shard has a new owner.
// The caller supplies the clients, and runs the kube.Probe.
//
// A Worker runs one session at a time. The session follows the plan, sends heartbeats, and has a sliceRunner for each
// slice. A sliceRunner connects up to three goroutines with eventQueues:
//
//	without a feed:   API server --> reader ----------------------------> evaluator --> findings
//
//	with a feed:      API server --> reader --> feedWriter --- keys ----> evaluator --> findings
//	                                                |                         ^         (if it is audited)
//	                                                +---> feed --- objects ---+
//
// The feedWriter never waits for the evaluator, so a slow policy does not delay replication or the inventory.
package worker
