// Package publish puts a pool's results where Gatekeeper's readers look for them:
// constraint status, metrics, log lines and Events. It also keeps Reports and, in a
// cluster without Gatekeeper, the policy CRDs.
//
// Only whole results are published. While the pool cannot vouch for a constraint, what was
// published last stays, and a gap that lasts is named beside it. A finding is announced
// when it appears, and not again because work has moved or the ledger was rebuilt.
//
// It is the leader's duty, and polls nothing: the leader hands it what it has read.
package publish
