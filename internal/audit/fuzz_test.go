package audit

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

// fuzzTargets lets the fuzzer edit generated code.
func fuzzTargets(f *testing.F, generate func(dice) string, target func(code string) string) {
	f.Helper()
	for seed := range uint64(8) {
		f.Add(generate(dice{rand.New(rand.NewPCG(seed, 0))}), seed)
	}
	// Code that does not answer the same twice has no oracle, and YAML does not carry every byte.
	unusable := regexp.MustCompile(`time\.|rand\.|uuid\.|range|[^\t\n -~]`)
	var e evidence
	f.Fuzz(func(t *testing.T, code string, seed uint64) {
		if _, failure := manifest.ParseValue("target", []byte("{"+target(code)+"}")); failure != nil || unusable.MatchString(code) {
			t.Skip()
		}
		e.compare(t, seed, target(code), dice{rand.New(rand.NewPCG(seed, 0))})
	})
}

func FuzzShortcutsChangeNoVerdictOfRego(f *testing.F) {
	fuzzTargets(f, randomRego, func(code string) string { return fmt.Sprintf("rego: %q", "package test\n"+code) })
}

func FuzzShortcutsChangeNoVerdictOfCEL(f *testing.F) {
	fuzzTargets(f, randomCEL, func(code string) string {
		// Going through JSON keeps an edit from reaching outside the source.
		source, _ := manifest.ParseValue("source", []byte(code))
		encoded, _ := json.Marshal(source)
		return fmt.Sprintf("code: [{engine: K8sNativeValidation, source: %s}]", encoded)
	})
}
