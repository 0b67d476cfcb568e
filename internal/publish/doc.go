// Package publish puts a pool's results where Gatekeeper's users look for them: constraint status, metrics, log lines,
// Events and the violation export. It also writes Reports and, in a cluster without Gatekeeper, the policy CRDs.
//
// It guarantees that:
//   - a partial result is never published as a complete one. While a constraint's findings are incomplete, the last
//     published result stays, and a gap that lasts is shown beside it;
//   - a finding is logged, and gets an Event, once when it appears. A handover or a rebuilt ledger does not repeat that.
//
// It runs on the leader, which reads the pool and passes each Snapshot to TermPublisher.Update. A Snapshot becomes a round
// (round.go), and one reconciler for each output works from the latest round (term.go).
package publish
