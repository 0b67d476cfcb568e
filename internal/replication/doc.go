// Package replication works out what every OPA should hold: the replicated objects, and the policies
// and data in ConfigMaps.
//
// A Store reads the feeds in the ledger and hands their changes to a Builder, which publishes immutable
// States. A source that has never been read is listed as unsynced, and is never shown as empty. One that
// can no longer be read keeps its last objects. A broken key of a ConfigMap keeps its last good version,
// or is marked as having none.
//
// Getting a State into an OPA is left to the packages push and bundle. Package service wires them together.
package replication
