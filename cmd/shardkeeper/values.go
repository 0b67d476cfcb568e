package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// choice is a flag with a fixed set of values.
type choice struct {
	value   *string
	allowed []string
}

func addChoice(flags *pflag.FlagSet, value *string, name, shorthand, usage string, allowed ...string) {
	*value = allowed[0]
	flags.VarP(choice{value: value, allowed: allowed}, name, shorthand, usage+": "+strings.Join(allowed, ", "))
}

func (c choice) String() string { return *c.value }
func (choice) Type() string     { return "string" }

func (c choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = text
	return nil
}

// period is a duration above zero, which may be given as a number of seconds.
type period struct{ value *time.Duration }

func addPeriod(flags *pflag.FlagSet, value *time.Duration, name string, standard time.Duration, usage string) {
	*value = standard
	flags.Var(period{value}, name, usage)
}

func (p period) String() string { return p.value.String() }
func (period) Type() string     { return "duration" }

func (p period) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("it must be a number of seconds or a duration such as 90s or 5m, above zero")
	}
	*p.value = parsed
	return nil
}

// pathList is a repeatable flag that also takes the plain arguments after it, so
// that a shell's wildcards work: -f *.yaml.
type pathList struct {
	paths []string
	flags *pflag.FlagSet
	// last is shared by a command's lists: the one that was set last, and how many
	// plain arguments had been parsed by then.
	last *pathCursor
}

type pathCursor struct {
	list  *pathList
	taken int
	stray []string
}

func (l *pathList) String() string { return strings.Join(l.paths, ",") }
func (*pathList) Type() string     { return "path" }

func (l *pathList) Set(path string) error {
	if path == "" {
		return errors.New("the path is empty")
	}
	l.last.take(l.flags.Args())
	l.last.list, l.paths = l, append(l.paths, path)
	return nil
}

func (c *pathCursor) take(args []string) {
	if c.list != nil {
		c.list.paths = append(c.list.paths, args[c.taken:]...)
	} else {
		c.stray = append(c.stray, args[c.taken:]...)
	}
	c.taken = len(args)
}

// finish hands out the remaining arguments, and refuses those that follow no list.
func (c *pathCursor) finish(args []string) error {
	if c.take(args); len(c.stray) > 0 {
		return fmt.Errorf("unexpected argument %q; a path needs a flag before it, such as --policies", c.stray[0])
	}
	return nil
}
