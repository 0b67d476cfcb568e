// Package audit evaluates objects against policies and produces findings.
//
// Files and Cluster run one audit, and a Comparison audits the same objects under two policy sets. A Scope says which
// kinds and fields the policies need from a cluster. Package tracker builds on this one to keep findings current.
// ExplainInFiles and ExplainInCluster audit one object, and say why each constraint has its verdict.
//
// A constraint whose Namespaces or inventory could not be read is reported as a gap. It is never evaluated as if they
// were empty. Callers supply the objects and store or print the findings: the package opens no connection.
package audit
