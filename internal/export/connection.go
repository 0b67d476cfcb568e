package export

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// maxPasses is Gatekeeper's limit on maxAuditResults.
const maxPasses = 5

var errDapr = errors.New("the driver dapr is not supported; use the driver disk, or read the API or the log lines")

// Settings are Gatekeeper's flags for the export.
type Settings struct {
	Enabled bool
	// Connection is a name, in Gatekeeper's namespace.
	Connection string
	Channel    string
}

// Connections returns the resource of Gatekeeper's Connections.
func Connections() object.Resource {
	return object.Resource{
		Kind:   object.Kind{Group: "connection.gatekeeper.sh", Version: "v1alpha1", Kind: "Connection"},
		Plural: "connections", Namespaced: true, Watchable: true,
	}
}

// Problem returns the note that says why nothing is exported. It is no gap, because the audit itself lacks nothing.
func (s Settings) Problem(code finding.Code, err error) finding.Problem {
	if errors.Is(err, errDapr) {
		code = finding.Unsupported
	}
	subject := finding.Subject{Type: finding.SubjectObject, Kind: "Connection", Name: s.Connection}
	return finding.Note(code, subject, "no audit pass is exported: %v", err)
}

// Resolve returns where a Connection and the channel say that passes go. The Connection may be a deletion.
func (s Settings) Resolve(namespace string, connection object.Raw) (Disk, error) {
	if connection.Deleted() {
		return Disk{}, fmt.Errorf("the namespace %s has no such Connection; create it, or set --audit-connection or --gatekeeper-namespace",
			namespace)
	}
	var parsed struct {
		Spec struct {
			Driver string `json:"driver"`
			Config struct {
				Path any `json:"path"`
				Keep any `json:"maxAuditResults"`
			} `json:"config"`
		} `json:"spec"`
	}
	err := json.Unmarshal(connection.Body, &parsed)
	path, _ := parsed.Spec.Config.Path.(string)
	keep, isNumber := parsed.Spec.Config.Keep.(float64)
	disk := Disk{Path: filepath.Clean(path), Channel: s.Channel, Keep: int(keep)}
	switch {
	case parsed.Spec.Driver == "dapr":
		err = errDapr
	case parsed.Spec.Driver != "disk":
		err = fmt.Errorf("spec.driver is %q, but must be disk", parsed.Spec.Driver)
	case err != nil || disk.Path == "." || disk.Path == filepath.Dir(disk.Path):
		err = errors.New("spec.config.path must name a folder other than / and the working directory")
	case slices.Contains(strings.Split(strings.ReplaceAll(path, `\`, "/"), "/"), ".."):
		err = errors.New(`spec.config.path may not contain ".."`)
	case !isNumber || float64(disk.Keep) != keep || keep < 0 || keep > maxPasses:
		err = fmt.Errorf("spec.config.maxAuditResults must be a whole number from 0 to %d", maxPasses)
	case !filepath.IsLocal(s.Channel) || s.Channel == "." || strings.ContainsAny(s.Channel, `/\`):
		err = fmt.Errorf("--audit-channel is %q, but must be the name of one folder", s.Channel)
	}
	return disk, err
}
