// Package filelock takes the advisory lock of flock(2), which Gatekeeper and the consumers of its export take too.
package filelock
