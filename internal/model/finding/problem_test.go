package finding

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAProblemKeepsItsSubjectThroughJSON(t *testing.T) {
	constraint := Constraint{Kind: "Labels", Name: "owner"}
	for text, subject := range map[string]Subject{
		"Labels/owner":              constraint.Subject(),
		"ConstraintTemplate/labels": constraint.TemplateSubject(),
		"Config/other/config":       {Type: SubjectObject, Kind: "Config", Name: "other/config"},
		"v1":                        API("", "v1"),
		"apps/v1":                   API("apps", "v1"),
		"pods":                      Resource("", "pods"),
		"jobs.batch":                Resource("batch", "jobs"),
		"v1/pods":                   {Type: SubjectResource, Version: "v1", Name: "pods"},
		"batch/v1/jobs":             {Type: SubjectResource, Group: "batch", Version: "v1", Name: "jobs"},
		"Pod":                       Kind("", "Pod"),
		"Job.batch":                 Kind("batch", "Job"),
		"a.yaml:3, b":               File("a.yaml:3", "b"),
		"worker w":                  Worker("w"),
		"--limit":                   Argument("--limit"),
	} {
		problem := Gap(ReadFailed, subject, "forbidden")
		encoded, err := json.Marshal(problem)
		require.NoError(t, err)
		var plain struct{ Subject, Code string }
		require.NoError(t, json.Unmarshal(encoded, &plain))
		require.Equal(t, text, plain.Subject)
		require.Equal(t, "ReadFailed", plain.Code)
		var decoded Problem
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		require.Equal(t, problem, decoded)
	}
}

func TestAStoredProblemWithoutACodeOpensUnchanged(t *testing.T) {
	const stored = `{"severity":"gap","subject":"Labels/owner","message":"not evaluated"}`
	var problem Problem
	require.NoError(t, json.Unmarshal([]byte(stored), &problem))
	require.True(t, problem.IsGap())
	encoded, err := json.Marshal(problem)
	require.NoError(t, err)
	require.JSONEq(t, stored, string(encoded))
}
