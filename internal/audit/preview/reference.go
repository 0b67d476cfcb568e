package preview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// Reference names one of the pool's policy objects. Group and Namespace are needed only to tell two apart.
type Reference struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// ParseReference reads KIND[.GROUP]/[NAMESPACE/]NAME.
func ParseReference(text string) (r Reference, err error) {
	parts := strings.Split(text, "/")
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
		return r, fmt.Errorf("%q is not of the form KIND/NAME, such as ConstraintTemplate/requiredlabels", text)
	}
	r.Kind, r.Group, _ = strings.Cut(parts[0], ".")
	if r.Name = parts[len(parts)-1]; len(parts) == 3 {
		r.Namespace = parts[1]
	}
	return r, nil
}

// ReferenceTo returns the Reference to the object that applying a document would replace.
func ReferenceTo(d manifest.Document) Reference {
	id := policy.IDOf(d)
	return Reference{Group: id.Group, Kind: d.Object.GetKind(), Namespace: id.Namespace, Name: d.Object.GetName()}
}

func (r Reference) String() string {
	return r.Kind + "/" + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/")
}

// names ignores the case of the kind, as kubectl does.
func (r Reference) names(d manifest.Document) bool {
	other := ReferenceTo(d)
	return strings.EqualFold(r.Kind, other.Kind) && r.Name == other.Name &&
		(r.Group == "" || r.Group == other.Group) && (r.Namespace == "" || r.Namespace == other.Namespace)
}

// hint suggests a document with the same name, for a Reference that names none.
func (r Reference) hint(documents []manifest.Document) string {
	for _, d := range documents {
		if strings.EqualFold(d.Object.GetName(), r.Name) {
			return "; did you mean " + ReferenceTo(d).String() + "?"
		}
	}
	return ""
}
