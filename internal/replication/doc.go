// Package replication works out what every OPA should hold: replicated objects, and the
// policies and data in ConfigMaps.
//
// A Store follows the feeds and publishes immutable States. What is not whole is
// never in a State as if it were empty, and what was whole stays until it is whole
// again. A broken key keeps its last good version, or is marked as having none.
// Packages push and bundle carry States into OPAs.
package replication
