package settings

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// choice is a flag with a fixed set of values.
type choice struct {
	value   *string
	allowed []string
	// normalize, if set, turns another spelling of a value into the allowed one.
	normalize func(string) string
}

// AddChoice adds a flag with a fixed set of values. The first is the default.
func AddChoice(flags *pflag.FlagSet, value *string, name, shorthand, usage string, allowed ...string) {
	*value = allowed[0]
	flags.VarP(&choice{value: value, allowed: allowed}, name, shorthand, usage+": "+strings.Join(allowed, ", "))
}

// AddLogLevel adds --log-level, which also accepts Gatekeeper's spellings, such as INFO and WARNING.
func AddLogLevel(flags *pflag.FlagSet, value *string) {
	AddChoice(flags, value, "log-level", "", "the least level to log", "info", "debug", "warn", "error")
	flags.Lookup("log-level").Value.(*choice).normalize = func(text string) string {
		return strings.Replace(strings.ToLower(text), "warning", "warn", 1)
	}
}

// Choices returns the allowed values of a flag, or nil if it does not have a fixed set.
func Choices(flag *pflag.Flag) []string {
	if c, isChoice := flag.Value.(*choice); isChoice {
		return c.allowed
	}
	return nil
}

func (c *choice) String() string { return *c.value }
func (*choice) Type() string     { return "string" }

func (c *choice) Set(text string) error {
	if c.normalize != nil {
		text = c.normalize(text)
	}
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("it must be one of %s", strings.Join(c.allowed, ", "))
	}
	*c.value = text
	return nil
}

type duration struct {
	value     *time.Duration
	allowZero bool
}

// AddDuration adds a flag for a duration above zero. Like Gatekeeper's flags, it also accepts a number of seconds.
// Like Prometheus, it accepts days and weeks.
func AddDuration(flags *pflag.FlagSet, value *time.Duration, name string, defaultValue time.Duration, usage string) {
	*value = defaultValue
	flags.Var(duration{value: value}, name, usage)
}

// AddDurationOrZero is AddDuration for a flag that may be zero.
func AddDurationOrZero(flags *pflag.FlagSet, value *time.Duration, name string, defaultValue time.Duration, usage string) {
	*value = defaultValue
	flags.Var(duration{value: value, allowZero: true}, name, usage)
}

func (d duration) String() string { return d.value.String() }
func (duration) Type() string     { return "duration" }

func (d duration) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if long, longErr := model.ParseDuration(text); err != nil && longErr == nil {
		parsed, err = time.Duration(long), nil
	}
	if err != nil || parsed < 0 || (parsed == 0 && !d.allowZero) {
		return errors.New("it must be a number of seconds or a duration such as 90s or 5m, above zero")
	}
	*d.value = parsed
	return nil
}

type cores struct{ value *float64 }

// AddCores adds a flag for an amount of CPU above zero, written as in Kubernetes: 0.7 or 700m.
func AddCores(flags *pflag.FlagSet, value *float64, name string, defaultValue float64, usage string) {
	*value = defaultValue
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

type serviceAccount struct{ *object.Key }

// AddServiceAccount adds a flag for a ServiceAccount, written as NAMESPACE/NAME or as its user name.
func AddServiceAccount(flags *pflag.FlagSet, value *object.Key, name, usage string) {
	flags.Var(serviceAccount{value}, name, usage)
}

func (serviceAccount) Type() string { return "namespace/name" }

func (a serviceAccount) Set(text string) error {
	parts := regexp.MustCompile(`^(?:system:serviceaccount:)?([a-z0-9-]+)[/:]([a-z0-9.-]+)$`).FindStringSubmatch(text)
	if parts == nil {
		return errors.New("it must be a ServiceAccount, as NAMESPACE/NAME")
	}
	*a.Key = object.Key{Namespace: parts[1], Name: parts[2]}
	return nil
}

type metadataKey struct{ value *string }

// AddMetadataKey adds a flag for the key of a label or an annotation, which may be empty.
func AddMetadataKey(flags *pflag.FlagSet, value *string, name, usage string) {
	flags.Var(metadataKey{value}, name, usage)
}

func (k metadataKey) String() string { return *k.value }
func (metadataKey) Type() string     { return "string" }

func (k metadataKey) Set(text string) error {
	if text != "" && (len(validation.IsQualifiedName(text)) > 0 || text == corev1.LastAppliedConfigAnnotation) {
		return errors.New("it must be the key of one label or annotation, such as team or example.com/owner")
	}
	*k.value = text
	return nil
}

type byteSize struct {
	value *int64
	least int64
}

// AddByteSize adds a flag for a size, written as in Kubernetes: 64Mi or 1G.
func AddByteSize(flags *pflag.FlagSet, value *int64, name string, defaultValue, least int64, usage string) {
	*value = defaultValue
	flags.Var(byteSize{value, least}, name, usage)
}

func (b byteSize) String() string { return resource.NewQuantity(*b.value, resource.BinarySI).String() }
func (byteSize) Type() string     { return "string" }

func (b byteSize) Set(text string) error {
	parsed, err := resource.ParseQuantity(text)
	if err != nil || parsed.Value() < b.least {
		return fmt.Errorf("it must be a size such as 64Mi or 1G, of at least %s", byteSize{value: &b.least})
	}
	*b.value = parsed.Value()
	return nil
}

// NonEmpty trims the values of a list flag, and drops the empty ones that Helm templates tend to leave.
func NonEmpty(values []string) (kept []string) {
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" {
			kept = append(kept, value)
		}
	}
	return kept
}
