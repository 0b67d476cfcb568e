// Package audit turns objects into findings.
//
// Files and Cluster audit once. A Tracker keeps the verdicts on one slice current
// and says what changed; after any history, it holds what a fresh audit would
// find. A constraint whose inputs are unknown is held back, never evaluated as if
// they were empty. Callers own storage, the clock and the connection to a cluster.
package audit
