// Package writer makes all of the pool's changes to a cluster, except to the Lease.
//
// A caller says what some fields of an object should hold, as often as it likes. The Writer guarantees that:
//   - it sends only the fields that differ, with the observed resourceVersion as a precondition, and only during its term;
//   - it accepts what a default or a mutating webhook makes of a write, so it never writes in a loop;
//   - it repairs what another client changes later, with growing delays if that keeps happening (a fight);
//   - it never retries by itself. A failure is listed in Problems, and is retried when the caller next asks.
//
// Callers watch the objects, and decide what is fit to be written.
package writer
