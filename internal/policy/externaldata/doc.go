// Package externaldata answers the external_data calls of Rego templates from Gatekeeper's Providers.
//
// A lookup never waits for the network. If the cache lacks an answer, the call is queued and the lookup returns ErrWaiting.
// The caller abandons that evaluation, and repeats it with the same Session once it is notified. So a slow provider holds
// no CPU slot, and the calls of many objects can share one request.
//
// Requests go only to a Provider's own URL, over TLS 1.3, with no proxy and no redirect. A Failure holds no key, no part of an
// answer and no URL, so it may be logged. Callers decide which Providers to trust, and must report each Failure as a gap.
package externaldata
