package settings

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// PathFlags is the flags of one command that take lists of paths. Each also takes the positional arguments that follow
// it, so that shell globs work: -f *.yaml.
type PathFlags struct {
	flags *pflag.FlagSet
	// current is the list that gets the next positional arguments. Before the first path flag, that is stray.
	current *[]string
	stray   []string
	// taken is how many positional arguments have been added to a list.
	taken int
	// last is the list that has got the latest of them.
	last *[]string
}

// NewPathFlags makes a command reject the positional arguments that follow no path flag.
func NewPathFlags(cmd *cobra.Command) *PathFlags {
	p := &PathFlags{flags: cmd.Flags()}
	p.current = &p.stray
	cmd.Args = func(_ *cobra.Command, args []string) error {
		p.take(args)
		if len(p.stray) > 0 {
			return fmt.Errorf("unexpected argument %q; a path needs a flag before it, such as --policies", p.stray[0])
		}
		return nil
	}
	return p
}

// AcceptObject makes the command take KIND/NAME or KIND NAME too, before its path flags, or else as its last arguments.
func (p *PathFlags) AcceptObject(cmd *cobra.Command, operands *[]string) {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		p.take(args)
		*operands = p.stray
		if len(p.stray) > 0 || len(args) == 0 {
			return nil
		}
		if _, err := os.Stat(args[len(args)-1]); err == nil {
			return nil
		}
		*operands = args[max(len(args)-2, 0):]
		if strings.Contains(args[len(args)-1], "/") {
			*operands = args[len(args)-1:]
		}
		*p.last = slices.DeleteFunc(*p.last, func(path string) bool { return slices.Contains(*operands, path) })
		return nil
	}
}

// Add adds a flag that appends to paths.
func (p *PathFlags) Add(paths *[]string, name, shorthand, usage string) {
	p.flags.VarP(pathList{paths: paths, owner: p}, name, shorthand, usage)
}

func (p *PathFlags) take(args []string) {
	if len(args) > p.taken {
		p.last = p.current
	}
	*p.current = append(*p.current, args[p.taken:]...)
	p.taken = len(args)
}

type pathList struct {
	paths *[]string
	owner *PathFlags
}

func (l pathList) String() string { return strings.Join(*l.paths, ",") }
func (pathList) Type() string     { return "path" }

func (l pathList) Set(path string) error {
	if path == "" {
		return errors.New("the path is empty")
	}
	l.owner.take(l.owner.flags.Args())
	l.owner.current = l.paths
	*l.paths = append(*l.paths, path)
	return nil
}
