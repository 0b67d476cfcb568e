package main

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
)

// cores is an amount of CPU above zero, as Kubernetes writes it: 0.7 or 700m.
type cores struct{ value *float64 }

func addCores(flags *pflag.FlagSet, value *float64, name string, standard float64, usage string) {
	*value = standard
	flags.Var(cores{value}, name, usage)
}

func (c cores) String() string { return strconv.FormatFloat(*c.value, 'f', -1, 64) }
func (cores) Type() string     { return "cores" }

func (c cores) Set(text string) error {
	parsed, err := resource.ParseQuantity(text)
	if err != nil || parsed.Sign() <= 0 {
		return errors.New("it must be a number of cores such as 0.7 or 700m, above zero")
	}
	*c.value = parsed.AsApproximateFloat64()
	return nil
}
