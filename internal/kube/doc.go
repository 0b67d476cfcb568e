// Package kube talks to a Kubernetes API server: discovery, lists, watches, reviews and writes.
//
// It guarantees that:
//   - a list is read in pages of bounded size, and a truncated response never passes for a complete one;
//   - a Reflector or an Informer reports an error when its objects may be out of date, whether the server is failing,
//     forbids the request, or is behind a proxy that drops watch events;
//   - a server that has been restored from a backup is listed again, while a quiet cluster is listed only once;
//   - an error that RBAC caused names the rule to add.
//
// Objects stay encoded as JSON. What they mean, and what a missing one implies, is left to callers.
package kube
