// Package cli has the logic and the printing of the commands that run once: audit, explain, verify, status, violations,
// preview, pod-security and doctor. Each is a struct of settings with a Run method. cmd/shardkeeper binds flags to those structs.
//
// Results go to standard output, and problems and the summary go to standard error. A command whose result is incomplete
// never exits with 0. Text from objects is escaped before it reaches a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// Program is the name by which the user has called the binary, such as "kubectl shardkeeper". Errors and warnings begin with it.
type Program string

// Streams is a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// exitError is an exit code whose reason has been printed already.
type exitError int

const (
	// errFailed is for a violation, a failed test or a fault.
	errFailed exitError = 1
	// errGapOrFailure is for a gap, bad input or any other error.
	errGapOrFailure exitError = 2
)

func (c exitError) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// ExitCode returns the exit code for the result of a command, and prints the error if the command has not.
func (p Program) ExitCode(ctx context.Context, stderr io.Writer, err error) int {
	if code, printed := errors.AsType[exitError](err); printed || err == nil {
		return int(code)
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	for line := range strings.SplitSeq(withoutPasswords(strings.TrimSpace(err.Error())), "\n") {
		fmt.Fprintln(stderr, p+":", printable(strings.TrimSpace(line)))
	}
	return int(errGapOrFailure)
}

// Warn prints a warning about the command line.
func (p Program) Warn(stderr io.Writer, warning string) {
	fmt.Fprintln(stderr, p+": WARNING:", printable(withoutPasswords(warning)))
}

// withoutPasswords hides passwords in URLs, since an error may quote a mistyped argument.
func withoutPasswords(text string) string {
	text = regexp.MustCompile(`://[^\s"]*@`).ReplaceAllString(text, "://***@")
	return regexp.MustCompile(`password=[^\s"&]*`).ReplaceAllString(text, "password=***")
}
