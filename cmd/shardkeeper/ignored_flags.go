package main

import (
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/publish"
)

// ignoredFlag is one of Gatekeeper's audit Pod that means nothing here. It is accepted, so
// that the Pod's arguments can be copied, and explained.
type ignoredFlag struct {
	name, why string
	isSwitch  bool
	value     string
}

func addIgnoredFlags(flags *pflag.FlagSet) []*ignoredFlag {
	const metrics = "metrics are served for Prometheus at /metrics, on --listen and on --health-endpoint"
	idle := []*ignoredFlag{
		{name: "api-cache-dir", why: "nothing is written to disk"},
		{name: "audit-chunk-size", why: "pages are sized by their bytes"},
		{name: "audit-from-cache", isSwitch: true, why: "every kind that a constraint matches is watched, synced or not; --exclude-kinds leaves some out"},
		{name: "audit-match-kind-only", isSwitch: true, why: "no kind is ever read unless a policy needs it"},
		{name: "log-stats-audit", isSwitch: true, why: "evaluations and their time are in the shardkeeper_constraint metrics"},
		{name: "enable-violation-export", isSwitch: true, why: publish.NoExport},
		{name: "audit-connection", why: publish.NoExport},
		{name: "audit-channel", why: publish.NoExport},
		{name: "operation", why: "Shardkeeper audits and is no webhook; --manage-crds stands in for generate and status"},
		{name: "metrics-backend", why: metrics},
		{name: "prometheus-port", why: metrics},
	}
	for _, f := range idle {
		flag := flags.VarPF(f, f.name, "", "Gatekeeper's, and without effect: "+f.why)
		if flag.Hidden = true; f.isSwitch {
			flag.NoOptDefVal = "true"
		}
	}
	return idle
}

func (f *ignoredFlag) String() string { return f.value }
func (*ignoredFlag) Type() string     { return "string" }

func (f *ignoredFlag) Set(text string) error {
	f.value = text
	return nil
}

// explain says nothing of a switch that is off, since Gatekeeper's chart spells those out.
func (f *ignoredFlag) explain(log *slog.Logger) {
	if f.value != "" && (!f.isSwitch || f.value != "false") {
		log.Warn("a flag of Gatekeeper's has no effect", "flag", "--"+f.name, "why", f.why)
	}
}
