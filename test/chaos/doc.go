// Package chaos tests the pool's promises under faults.
//
// Real processes audit a cluster that keeps changing, while a seeded schedule injects faults into them, Redis, the
// API server and OPAs. Each change to the cluster has a version number, which shows in its finding and in OPA.
// Every answer of the pool is checked against the history of those versions. docs/faults.md has the rules.
package chaos
