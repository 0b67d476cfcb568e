// Package chaos tests the pool's promises under faults.
//
// Real processes serve a cluster that keeps changing, while a seeded schedule breaks
// them, Redis, the API server and OPAs. Each change is a numbered version of a register,
// and each answer of the pool is held against that history. docs/faults.md has the rules.
package chaos
