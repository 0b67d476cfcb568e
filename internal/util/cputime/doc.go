// Package cputime reads CPU clocks, which stand still while a process waits or is paused.
package cputime
