package main

import (
	"io"
	"log/slog"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

// quietLibraries silences the loggers that client-go and go-redis keep for the whole
// process. Their errors reach our own log, once and with what to do about them.
func quietLibraries() {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	logging.Disable()
}

type logFlags struct{ level, format string }

func (f *logFlags) register(flags *pflag.FlagSet) {
	addChoice(flags, &f.level, "log-level", "", "the least level to log", "info", "debug", "warn", "error")
	level := flags.Lookup("log-level")
	level.Value = logLevel{level.Value}
	addChoice(flags, &f.format, "log-format", "", "the format of log lines", "text", "json")
}

// logLevel also takes Gatekeeper's spellings, such as INFO and WARNING.
type logLevel struct{ pflag.Value }

func (l logLevel) Set(text string) error {
	return l.Value.Set(strings.Replace(strings.ToLower(text), "warning", "warn", 1))
}

func (f *logFlags) logger(out io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level))
	if f.format == "json" {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level}))
}

// withoutPasswords cleans an error that may quote a mistyped argument.
func withoutPasswords(text string) string {
	text = regexp.MustCompile(`://[^\s"]*@`).ReplaceAllString(text, "://***@")
	return regexp.MustCompile(`password=[^\s"&]*`).ReplaceAllString(text, "password=***")
}
