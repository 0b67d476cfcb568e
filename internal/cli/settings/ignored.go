package settings

import (
	"log/slog"

	"github.com/spf13/pflag"
)

// ignoredFlag is a flag of Gatekeeper's audit that has no effect here.
type ignoredFlag struct {
	name, why string
	isBool    bool
	value     string
}

// AddIgnoredFlags accepts the flags of Gatekeeper's audit that have no effect here, so that users can copy its arguments.
// The returned function logs a warning for each one that was given.
func AddIgnoredFlags(flags *pflag.FlagSet) (warn func(*slog.Logger)) {
	const metrics = "metrics are served for Prometheus at /metrics, on --listen and on --health-endpoint"
	ignored := []*ignoredFlag{
		{name: "api-cache-dir", why: "no object is cached on disk"},
		{name: "audit-chunk-size", why: "pages are sized by their bytes"},
		{name: "audit-from-cache", isBool: true,
			why: "every kind that a constraint matches is watched, synced or not; --exclude-kinds leaves some out"},
		{name: "audit-match-kind-only", isBool: true, why: "no kind is ever read unless a policy needs it"},
		{name: "log-stats-audit", isBool: true, why: "evaluations and their time are in the shardkeeper_constraint metrics"},
		{name: "operation", why: "Shardkeeper audits and is no webhook; --manage-crds stands in for generate and status"},
		{name: "metrics-backend", why: metrics},
		{name: "prometheus-port", why: metrics},
	}
	for _, f := range ignored {
		flag := flags.VarPF(f, f.name, "", "Gatekeeper's, and without effect: "+f.why)
		flag.Hidden = true
		if f.isBool {
			flag.NoOptDefVal = "true"
		}
	}
	return func(log *slog.Logger) {
		for _, f := range ignored {
			// Gatekeeper's chart passes its boolean flags even when they are false, which deserves no warning.
			if f.value != "" && (!f.isBool || f.value != "false") {
				log.Warn("a flag of Gatekeeper's has no effect", "flag", "--"+f.name, "why", f.why)
			}
		}
	}
}

func (f *ignoredFlag) String() string { return f.value }
func (*ignoredFlag) Type() string     { return "string" }

func (f *ignoredFlag) Set(text string) error {
	f.value = text
	return nil
}
