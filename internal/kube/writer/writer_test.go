package writer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestWrites(t *testing.T) {
	w := newWorkshop(t)
	type part struct {
		Name string `json:"name"`
	}
	for cause, desired := range map[string]func(*hand, string) writer.Desired{
		"webhook": func(h *hand, variant string) writer.Desired { return h.paint("loud " + variant) },
		"default": func(h *hand, variant string) writer.Desired { return h.goal(parts, writer.ValueOf([]part{{variant}})) },
	} {
		for mode, want := range map[writer.Mode]struct{ afterRestart, afterEdit string }{
			writer.CreateOnly:  {"", ""},
			writer.OwnedFields: {"patch", "patch"},
			writer.DryRunFirst: {"dry-run", "dry-run patch"},
		} {
			t.Run(fmt.Sprintf("stop after the first with a %s in %s", cause, mode), func(t *testing.T) {
				h := w.hand(t, testbed.Auditor, mode)
				wanted := desired(h, "red")
				require.Equal(t, "create", h.insist(wanted))
				for field, value := range wanted.Values {
					require.False(t, h.seen().Holds(field, value), "the server must have changed it")
				}
				h.editAs("neighbour", `{"note": "theirs"}`)
				require.Empty(t, h.insist(wanted))

				h.newTerm()
				require.Equal(t, want.afterRestart, h.insist(wanted))

				h.editAs("kubectl-edit", `{"colour": "green", "parts": [{"name": "green"}]}`)
				require.Equal(t, want.afterEdit, h.insist(wanted))
				require.Contains(t, string(h.body()), `"note":"theirs"`)
				if mode == writer.CreateOnly {
					require.Contains(t, fmt.Sprint(h.Problems()), "it is out of date, and --write-mode has reports=create-only")
				} else {
					require.Empty(t, h.Problems(), "one edit is no fight")
				}
			})
		}
	}

	t.Run("a fight is backed off and named and ends", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		h.insist(h.paint("red"))
		// The rival answers each repair within ten seconds, for an hour.
		for range 360 {
			if h.seen().Holds(colour, writer.ValueOf("red")) {
				h.editAs("rival", `{"colour": "blue"}`)
			}
			h.Ensure(t.Context(), h.paint("red"), h.seen())
			h.now = h.now.Add(10 * time.Second)
		}
		require.InDelta(t, 20, len(h.sent), 3)
		require.Contains(t, fmt.Sprint(h.Problems()), "Widget/"+h.target.Name+`: a fight: the field manager "rival"`)
		require.EqualValues(t, 1, h.metric("shardkeeper_write_fights"))
		require.InDelta(t, len(h.sent), h.metric("shardkeeper_write_overwrites_total"), 1)

		h.now = h.now.Add(11 * time.Minute)
		h.insist(h.paint("red"))
		require.True(t, h.seen().Holds(colour, writer.ValueOf("red")))
		require.Empty(t, h.Problems())
		require.Zero(t, h.metric("shardkeeper_write_fights"))
	})

	t.Run("deleting again and again is a fight", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.CreateOnly)
		for range 3 {
			require.Equal(t, "create", h.insist(h.paint("red")))
			require.NoError(t, w.widgets.Delete(t.Context(), h.target.Name, metav1.DeleteOptions{}))
		}
		require.False(t, h.Ensure(t.Context(), h.paint("red"), h.seen()))
		require.Contains(t, fmt.Sprint(h.Problems()), "a client that removes it")
	})

	t.Run("peers state an opinion once", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		opinion := h.paint("red")
		opinion.InputsHash = "first"
		h.insist(opinion)
		h.editAs(writer.Manager, `{"colour": "blue"}`)
		require.Empty(t, h.insist(opinion))
		opinion.InputsHash = "second"
		require.Equal(t, "patch", h.insist(opinion))
		h.editAs("kubectl-edit", `{"colour": "blue"}`)
		require.Equal(t, "patch", h.insist(opinion))
	})

	t.Run("a watch that lags causes no second write", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		for _, name := range []string{"red", "blue"} {
			require.True(t, h.Ensure(t.Context(), h.paint(name), writer.Observed{}))
			require.False(t, h.Ensure(t.Context(), h.paint(name), writer.Observed{}), "the caller must look again")
		}
		require.Equal(t, "create patch", h.takeSent())
		observed := h.seen()
		require.True(t, h.Unchanged(h.target, observed))
		require.True(t, h.Delete(t.Context(), h.target, observed))
		require.True(t, h.Delete(t.Context(), h.target, observed))
		require.Equal(t, "delete", h.takeSent())
		require.Nil(t, h.body())
	})

	t.Run("a watch that is stuck is no rival", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		h.insist(h.paint("red"))
		stuck := h.seen()
		for range 3 {
			h.Ensure(t.Context(), h.paint("blue"), stuck)
			h.now = h.now.Add(time.Minute)
		}
		require.True(t, h.seen().Holds(colour, writer.ValueOf("blue")))
		h.Ensure(t.Context(), h.paint("red"), stuck)
		h.insist(h.paint("red"))
		require.True(t, h.seen().Holds(colour, writer.ValueOf("red")))
		require.Zero(t, h.metric("shardkeeper_write_overwrites_total"))
		require.Empty(t, h.Problems())
	})

	t.Run("a name that is taken is named", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		h.insist(h.paint("red"))
		h.newTerm()
		for range 3 {
			require.Empty(t, h.Problems())
			require.False(t, h.Ensure(t.Context(), h.paint("blue"), writer.Observed{}))
			h.now = h.now.Add(time.Minute)
		}
		require.Contains(t, fmt.Sprint(h.Problems()), "it exists without the label app.kubernetes.io/managed-by=shardkeeper")
	})

	t.Run("a deposed writer overwrites nothing", func(t *testing.T) {
		h := w.hand(t, testbed.Auditor, writer.OwnedFields)
		h.insist(h.paint("red"))
		before := h.seen()
		// The successor writes between the last check of the term and the request.
		h.Writer = h.channel.ForTerm(func(context.Context) error {
			h.editAs(writer.Manager, `{"colour": "green"}`)
			return nil
		})
		require.False(t, h.Ensure(t.Context(), h.paint("blue"), before))
		h.now = h.now.Add(time.Minute)
		require.False(t, h.Delete(t.Context(), h.target, before))
		require.Equal(t, "patch delete", h.takeSent())
		h.Writer = h.channel.ForTerm(func(context.Context) error { return errors.New("fenced") })
		require.Empty(t, h.insist(h.paint("blue")))
		require.True(t, h.seen().Holds(colour, writer.ValueOf("green")))
	})

	t.Run("a refusal gives the rule and is backed off", func(t *testing.T) {
		h := w.hand(t, testbed.Limited, writer.OwnedFields)
		for range 10 {
			require.False(t, h.Ensure(t.Context(), h.paint("red"), writer.Observed{}))
		}
		require.Equal(t, "create", h.takeSent())
		require.Contains(t, fmt.Sprint(h.Problems()), `cannot create widgets.example.com: forbidden; add this rule to the ClusterRole: `+
			`{apiGroups: ["example.com"], resources: ["widgets"], verbs: ["create"]}`)
		h.Forget(writer.Reports, func(writer.Target) bool { return true })
		require.Empty(t, h.Problems())
	})
}
