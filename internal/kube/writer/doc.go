// Package writer makes every change that the pool makes to a cluster, and never loops.
//
// A caller says which fields of an object it owns and what they should hold, as often as
// it likes. The Writer sends only what differs, with the version that the caller saw as
// the precondition, and only while its term lasts. What a default or a webhook makes of a
// write is accepted. What another client does to the fields later is repaired, ever more
// slowly if that turns into a fight. Failures are retried when the caller next asks, and
// are named in Problems meanwhile.
//
// Callers watch the objects, and decide what is fit to be written.
package writer
