package finding

import "strings"

// SubjectType says what sort of thing a problem is about.
type SubjectType string

// The types of subjects, and the fields of Subject that each one sets.
const (
	// SubjectConstraint has Kind and Name.
	SubjectConstraint SubjectType = "constraint"
	// SubjectTemplate is a ConstraintTemplate, and has Kind and Name.
	SubjectTemplate SubjectType = "template"
	// SubjectObject is any other object, such as a Config or a Report. It has Kind, and NAME or NAMESPACE/NAME in Name.
	SubjectObject SubjectType = "object"
	// SubjectAPI is a version of an API group, and has Group and Version.
	SubjectAPI SubjectType = "api"
	// SubjectResource has Group, and the plural in Name. It has a Version if the user named one.
	SubjectResource SubjectType = "resource"
	// SubjectKind has Group and Kind.
	SubjectKind SubjectType = "kind"
	// SubjectFile has PATH or PATH:LINE in Name.
	SubjectFile SubjectType = "file"
	// SubjectConfigMapKey has NAMESPACE/NAME/KEY in Name.
	SubjectConfigMapKey SubjectType = "configMapKey"
	// SubjectRule is a Rego rule, and has its reference in Name.
	SubjectRule SubjectType = "rule"
	// SubjectWorker has the worker's ID in Name.
	SubjectWorker SubjectType = "worker"
	// SubjectOPA has the OPA's ID in Name.
	SubjectOPA SubjectType = "opa"
	// SubjectService is a Service whose endpoints are OPAs. It has NAMESPACE/NAME in Name.
	SubjectService SubjectType = "service"
	// SubjectArgument has a flag, a query parameter or the value of one in Name.
	SubjectArgument SubjectType = "argument"
	// SubjectComponent has a part of Shardkeeper in Name, such as "ledger".
	SubjectComponent SubjectType = "component"
)

// Subject is what a problem is about. Code compares subjects; their text is only for people.
type Subject struct {
	Type    SubjectType `json:"type"`
	Group   string      `json:"group,omitempty"`
	Version string      `json:"version,omitempty"`
	Kind    string      `json:"kind,omitempty"`
	Name    string      `json:"name,omitempty"`
}

func (s Subject) String() string {
	switch s.Type {
	case SubjectConstraint, SubjectTemplate, SubjectObject:
		return s.Kind + "/" + s.Name
	case SubjectAPI:
		return strings.TrimPrefix(s.Group+"/"+s.Version, "/")
	case SubjectResource:
		if s.Version != "" {
			return API(s.Group, s.Version).String() + "/" + s.Name
		}
		return strings.TrimSuffix(s.Name+"."+s.Group, ".")
	case SubjectKind:
		return strings.TrimSuffix(s.Kind+"."+s.Group, ".")
	case SubjectWorker:
		return "worker " + s.Name
	case SubjectOPA:
		return "OPA " + s.Name
	case SubjectService:
		return "Service " + s.Name
	default:
		return s.Name
	}
}

// Subject is the constraint as the subject of a problem.
func (c Constraint) Subject() Subject {
	return Subject{Type: SubjectConstraint, Kind: c.Kind, Name: c.Name}
}

// TemplateSubject is the constraint's template as the subject of a problem.
func (c Constraint) TemplateSubject() Subject {
	return Subject{Type: SubjectTemplate, Kind: "ConstraintTemplate", Name: strings.ToLower(c.Kind)}
}

// API is the subject for a version of an API group.
func API(group, version string) Subject {
	return Subject{Type: SubjectAPI, Group: group, Version: version}
}

// Resource is the subject for a resource at any version.
func Resource(group, plural string) Subject {
	return Subject{Type: SubjectResource, Group: group, Name: plural}
}

// Kind is the subject for a kind.
func Kind(group, kind string) Subject { return Subject{Type: SubjectKind, Group: group, Kind: kind} }

// File is the subject for a file, a line of one, or several files together.
func File(places ...string) Subject {
	return Subject{Type: SubjectFile, Name: strings.Join(places, ", ")}
}

// ConfigMapKey is the subject for a key of a policy or data ConfigMap.
func ConfigMapKey(id string) Subject { return Subject{Type: SubjectConfigMapKey, Name: id} }

// Worker is the subject for a worker.
func Worker(id string) Subject { return Subject{Type: SubjectWorker, Name: id} }

// Argument is the subject for a flag, a query parameter or the value of one.
func Argument(name string) Subject { return Subject{Type: SubjectArgument, Name: name} }

// Component is the subject for a part of Shardkeeper.
func Component(name string) Subject { return Subject{Type: SubjectComponent, Name: name} }
