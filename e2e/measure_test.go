package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// usage is what processes have cost over their lives.
type usage struct {
	cpu time.Duration
	// peakBytes is the largest resident size of any one.
	peakBytes int64
}

// stopAndMeasure terminates processes, which must exit cleanly.
func stopAndMeasure(members ...*member) (used usage) {
	for _, m := range members {
		// The peak in rusage may be that of this process, from before the child's exec.
		used.peakBytes = max(used.peakBytes, peakResident(m))
		m.Signal(syscall.SIGTERM)
		state := m.Wait()
		require.True(m.t, state.Success(), "%s: %v", m.Name, state)
		used.cpu += state.UserTime() + state.SystemTime()
	}
	return used
}

// peakResident is the current size where the system does not keep the peak.
func peakResident(m *member) int64 {
	if runtime.GOOS != "linux" {
		return int64(metric("process_resident_memory_bytes", m))
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID()))
	require.NoError(m.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, err = fmt.Sscan(rest, &kibibytes)
	require.NoError(m.t, err)
	return kibibytes << 10
}

// createMany creates copies of an object, with numbers added to its name.
func (s *stage) createMany(o *unstructured.Unstructured, n int) {
	s.t.Helper()
	resource, err := s.kube.Resource(s.t.Context(), o)
	require.NoError(s.t, err)
	var group errgroup.Group
	group.SetLimit(4)
	for i := range n {
		group.Go(func() error {
			numbered := o.DeepCopy()
			numbered.SetName(fmt.Sprintf("%s-%d", o.GetName(), i))
			_, err := resource.Create(s.t.Context(), numbered, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(s.t, group.Wait())
}
