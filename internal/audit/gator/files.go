package gator

import (
	"fmt"
	"path/filepath"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// resolve takes a relative path to start at the folder of the suite.
func (s Suite) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.Path), path)
}

func (s Suite) readOne(field, path string) (manifest.Document, error) {
	if path == "" {
		return manifest.Document{}, fmt.Errorf("%s is missing", field)
	}
	content := manifest.ReadFile(s.resolve(path))
	if err := content.Err(); err != nil {
		return manifest.Document{}, fmt.Errorf("%s: %w", field, err)
	}
	if len(content.Documents) != 1 {
		return manifest.Document{}, fmt.Errorf("%s: %s holds %d objects, but must hold exactly one",
			field, s.resolve(path), len(content.Documents))
	}
	return content.Documents[0], nil
}

func (s Suite) readPolicy(field, path string, role policy.Role) (manifest.Document, error) {
	document, err := s.readOne(field, path)
	if err != nil {
		return document, err
	}
	return document, checkRole(field, document, role)
}

// readExpansions also accepts mutators, which gator does not.
func (s Suite) readExpansions(path string) ([]manifest.Document, error) {
	const field = "expansion"
	content := manifest.ReadFile(s.resolve(path))
	if err := content.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	if len(content.Documents) == 0 {
		return nil, fmt.Errorf("%s: %s holds no object", field, s.resolve(path))
	}
	for _, document := range content.Documents {
		if err := checkRole(field, document, policy.RoleExpansion); err != nil && checkRole(field, document, policy.RoleMutator) != nil {
			return nil, err
		}
	}
	return content.Documents, nil
}

func checkRole(field string, document manifest.Document, role policy.Role) error {
	if o := document.Object; policy.RoleOf(o.GroupVersionKind().GroupKind()) != role {
		return fmt.Errorf("%s: %s holds a %s of %s, which is no %s", field, document.Location(), o.GetKind(), o.GetAPIVersion(), field)
	}
	return nil
}
