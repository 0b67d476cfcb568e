package replication

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	// InvalidParameter is the code with which OPA rejects a policy or a document.
	InvalidParameter = "invalid_parameter"
	// crashCode is our code for Rego on which OPA panics or hangs instead of returning an error.
	crashCode = "rego_compiler_crash"
)

// LoadError says why a key of a ConfigMap does not load. It has the shape of OPA's API errors.
type LoadError struct {
	Key     string        `json:"key,omitempty"`
	Line    int           `json:"line,omitempty"`
	Code    string        `json:"code"`
	Message string        `json:"message"`
	Errors  []ErrorDetail `json:"errors,omitempty"`
}

// ErrorDetail is one error of OPA's parser or compiler.
type ErrorDetail struct {
	Code     string `json:"code"`
	Message  string `json:"message"`
	Location struct {
		File string `json:"file"`
		Row  int    `json:"row"`
		Col  int    `json:"col"`
	} `json:"location,omitzero"`
}

func newLoadError(policyID string, err error) *LoadError {
	loadErr := LoadError{Code: InvalidParameter, Message: "error(s) occurred while compiling module(s)"}
	causes, isList := errors.AsType[ast.Errors](err)
	if single, ok := errors.AsType[*ast.Error](err); ok && !isList {
		causes = ast.Errors{single}
	} else if !isList {
		loadErr.Message = err.Error()
	}
	for _, cause := range causes {
		detail := ErrorDetail{Code: cause.Code, Message: cause.Message}
		if at := cause.Location; at != nil {
			detail.Location.File, detail.Location.Row, detail.Location.Col = at.File, at.Row, at.Col
		}
		loadErr.Errors = append(loadErr.Errors, detail)
	}
	return loadErr.ForPolicy(policyID)
}

// ForPolicy returns a copy that has the policy's key, and the line of the first error in that policy.
func (e LoadError) ForPolicy(id string) *LoadError {
	e.Key = id[strings.LastIndex(id, "/")+1:]
	if i := slices.IndexFunc(e.Errors, func(d ErrorDetail) bool { return d.Location.File == id }); i >= 0 {
		e.Line = e.Errors[i].Location.Row
	}
	return &e
}

// HasCode reports whether any of the details has the code. e may be nil.
func (e *LoadError) HasCode(code string) bool {
	return e != nil && slices.ContainsFunc(e.Errors, func(d ErrorDetail) bool { return d.Code == code })
}

// CrashesOPA reports whether the policy must not be pushed. An OPA that panics or hangs on a policy
// keeps its store locked, and never takes another write. e may be nil.
func (e *LoadError) CrashesOPA() bool { return e.HasCode(crashCode) }

func (e *LoadError) String() string {
	text := e.Message
	if len(e.Errors) > 0 {
		text = e.Errors[0].Code + ": " + e.Errors[0].Message
	}
	if e.Line > 0 {
		text = "line " + strconv.Itoa(e.Line) + ": " + text
	}
	return text
}
