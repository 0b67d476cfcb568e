package rego

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// versionHint returns advice to follow the compiler's error, if the code seems to be in the other version of Rego.
func versionHint(source Source) string {
	texts := append([]string{source.Rego}, source.Libs...)
	parses := func(text string, version ast.RegoVersion) bool {
		_, err := ast.ParseModuleWithOpts("", text, ast.ParserOptions{RegoVersion: version})
		return err == nil
	}
	hasKeywords := regexp.MustCompile(`(?m)^\w[^#\n]*\sif\s*\{|^\w+\s+contains\s`).MatchString
	importsKeywords := regexp.MustCompile(`(?m)^\s*import\s+future\.keywords(\.if|\s|$)`).MatchString
	importsV1 := regexp.MustCompile(`(?m)^\s*import\s+rego\.v1`).MatchString
	for _, text := range texts {
		switch v0, v1 := parses(text, ast.RegoV0), parses(text, ast.RegoV1); {
		case importsV1(text) && source.Version == "v1":
			return "version: v1 takes the place of import rego.v1"
		case importsV1(text):
			return missingVersion(source) + "; that takes the place of import rego.v1"
		case source.Version == "v1" && v0 && !v1 && !hasKeywords(text):
			return "the code is in Rego v0, so leave out version: v1"
		case source.Version != "v1" && ((v1 && !v0) || (hasKeywords(text) && !importsKeywords(text))):
			return missingVersion(source)
		}
	}
	return ""
}

func missingVersion(source Source) string {
	const missing = "the code looks like Rego v1, and version: v1 is missing"
	switch {
	case source.InTarget:
		return missing + "; it has no effect beside the target's rego, so write code: [{engine: Rego, source: {version: v1, rego: …}}]"
	case source.Version != "" && source.Version != "v0":
		return fmt.Sprintf("%s from its source, where version is %q", missing, source.Version)
	}
	return missing + " from its source"
}

// misreadKeywords returns a warning if Rego v1 has compiled as v0. There, "f(x) if { … }" is two rules: f, which always holds, and if.
func misreadKeywords(source Source, modules map[string]*ast.Module) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(modules)) {
		for _, rule := range modules[name].Rules {
			head := rule.Head.Ref()[0]
			// Many templates in v0 have a function named contains.
			if head.Equal(ast.VarTerm("if")) || (head.Equal(ast.VarTerm("contains")) && len(rule.Head.Args) == 0) {
				return []string{fmt.Sprintf("%s:%d: %s is taken for the name of a rule, so the rule before it has no conditions: %s",
					name, rule.Location.Row, head, missingVersion(source))}
			}
		}
	}
	return nil
}
