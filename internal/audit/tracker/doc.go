// Package tracker keeps the findings of a changing set of objects current.
//
// A Tracker is told of changes to objects, constraints and reference data. It evaluates only what they affect, and returns
// the records that differ from the stored ones. After any sequence of changes, the stored findings are those of a fresh
// audit. While a constraint's inputs are unknown it is not evaluated, and its last findings stay.
//
// The caller does the I/O. It lists and watches, stores every Batch in order, and fetches the objects that Missing asks for.
package tracker
