package writer_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

func TestWrites(t *testing.T) {
	server := newWidgetServer(t)
	type part struct {
		Name string `json:"name"`
	}
	for cause, desired := range map[string]func(*fixture, string) writer.Desired{
		"webhook": func(f *fixture, variant string) writer.Desired { return f.withColour("loud " + variant) },
		"default": func(f *fixture, variant string) writer.Desired {
			return f.with(parts, writer.ValueOf([]part{{variant}}))
		},
	} {
		for mode, want := range map[writer.Mode]struct{ afterRestart, afterEdit string }{
			writer.CreateOnly:  {"", ""},
			writer.OwnedFields: {"patch", "patch"},
			writer.DryRunFirst: {"dry-run", "dry-run patch"},
		} {
			t.Run(fmt.Sprintf("stop after the first with a %s in %s", cause, mode), func(t *testing.T) {
				f := server.fixture(t, testbed.Auditor, mode)
				wanted := desired(f, "red")
				require.Equal(t, "create", f.reconcile(wanted))
				for field, value := range wanted.Values {
					require.False(t, f.observe().Holds(field, value), "the server must have changed it")
				}
				f.editAs("neighbour", `{"note": "theirs"}`)
				require.Empty(t, f.reconcile(wanted))

				f.newTerm()
				require.Equal(t, want.afterRestart, f.reconcile(wanted))

				f.editAs("kubectl-edit", `{"colour": "green", "parts": [{"name": "green"}]}`)
				require.Equal(t, want.afterEdit, f.reconcile(wanted))
				require.Contains(t, string(f.body()), `"note":"theirs"`)
				if mode == writer.CreateOnly {
					require.Contains(t, fmt.Sprint(f.Problems()), "it is out of date, and --write-mode has reports=create-only")
				} else {
					require.Empty(t, f.Problems(), "one edit is no fight")
				}
			})
		}
	}

	t.Run("a fight is backed off and reported and ends", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		f.reconcile(f.withColour("red"))
		// Another client undoes each repair within ten seconds, for an hour.
		for range 360 {
			if f.observe().Holds(colour, writer.ValueOf("red")) {
				f.editAs("other", `{"colour": "blue"}`)
			}
			f.Ensure(t.Context(), f.withColour("red"), f.observe())
			f.now = f.now.Add(10 * time.Second)
		}
		require.InDelta(t, 20, len(f.sent), 3)
		require.Contains(t, fmt.Sprint(f.Problems()), "Widget/"+f.target.Name+`: a fight: the field manager "other"`)
		require.EqualValues(t, 1, f.metric("shardkeeper_write_fights"))
		require.InDelta(t, len(f.sent), f.metric("shardkeeper_write_overwrites_total"), 1)

		f.now = f.now.Add(11 * time.Minute)
		f.reconcile(f.withColour("red"))
		require.True(t, f.observe().Holds(colour, writer.ValueOf("red")))
		require.Empty(t, f.Problems())
		require.Zero(t, f.metric("shardkeeper_write_fights"))
	})

	t.Run("deleting again and again is a fight", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.CreateOnly)
		for range 3 {
			require.Equal(t, "create", f.reconcile(f.withColour("red")))
			f.deleteAsOther()
		}
		require.False(t, f.Ensure(t.Context(), f.withColour("red"), f.observe()))
		require.Contains(t, fmt.Sprint(f.Problems()), "a client that removes it")
	})

	t.Run("a peer is overwritten once for each inputs hash", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		desired := f.withColour("red")
		desired.InputsHash = "first"
		f.reconcile(desired)
		f.editAs(writer.Manager, `{"colour": "blue"}`)
		require.Empty(t, f.reconcile(desired))
		desired.InputsHash = "second"
		require.Equal(t, "patch", f.reconcile(desired))
		f.editAs("kubectl-edit", `{"colour": "blue"}`)
		require.Equal(t, "patch", f.reconcile(desired))
	})

	t.Run("a watch that lags causes no second write", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		for _, name := range []string{"red", "blue"} {
			require.True(t, f.Ensure(t.Context(), f.withColour(name), writer.Observed{}))
			require.False(t, f.Ensure(t.Context(), f.withColour(name), writer.Observed{}), "the caller must look again")
		}
		require.Equal(t, "create patch", f.takeSent())
		observed := f.observe()
		require.True(t, f.Unchanged(f.target, observed))
		require.True(t, f.Delete(t.Context(), f.target, observed))
		require.True(t, f.Delete(t.Context(), f.target, observed))
		require.Equal(t, "delete", f.takeSent())
		require.Nil(t, f.body())
	})

	t.Run("a watch that is stuck causes no fight", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		f.reconcile(f.withColour("red"))
		stuck := f.observe()
		for range 3 {
			f.Ensure(t.Context(), f.withColour("blue"), stuck)
			f.now = f.now.Add(time.Minute)
		}
		require.True(t, f.observe().Holds(colour, writer.ValueOf("blue")))
		f.Ensure(t.Context(), f.withColour("red"), stuck)
		f.reconcile(f.withColour("red"))
		require.True(t, f.observe().Holds(colour, writer.ValueOf("red")))
		require.Zero(t, f.metric("shardkeeper_write_overwrites_total"))
		require.Empty(t, f.Problems())
	})

	t.Run("a name that is taken is reported", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		f.reconcile(f.withColour("red"))
		f.newTerm()
		for range 3 {
			require.Empty(t, f.Problems())
			require.False(t, f.Ensure(t.Context(), f.withColour("blue"), writer.Observed{}))
			f.now = f.now.Add(time.Minute)
		}
		require.Contains(t, fmt.Sprint(f.Problems()), "it exists without the label app.kubernetes.io/managed-by=shardkeeper")
	})

	t.Run("a deposed writer overwrites nothing", func(t *testing.T) {
		f := server.fixture(t, testbed.Auditor, writer.OwnedFields)
		f.reconcile(f.withColour("red"))
		before := f.observe()
		// The successor writes between the last check of the term and the request.
		f.Writer = f.writeClient.ForTerm(func(context.Context) error {
			f.editAs(writer.Manager, `{"colour": "green"}`)
			return nil
		})
		require.False(t, f.Ensure(t.Context(), f.withColour("blue"), before))
		f.now = f.now.Add(time.Minute)
		require.False(t, f.Delete(t.Context(), f.target, before))
		require.Equal(t, "patch delete", f.takeSent())
		f.Writer = f.writeClient.ForTerm(func(context.Context) error { return errors.New("fenced") })
		require.Empty(t, f.reconcile(f.withColour("blue")))
		require.True(t, f.observe().Holds(colour, writer.ValueOf("green")))
	})

	t.Run("a refusal gives the rule and is backed off", func(t *testing.T) {
		f := server.fixture(t, testbed.Limited, writer.OwnedFields)
		for range 10 {
			require.False(t, f.Ensure(t.Context(), f.withColour("red"), writer.Observed{}))
		}
		require.Equal(t, "create", f.takeSent())
		require.Contains(t, fmt.Sprint(f.Problems()), `cannot create widgets.example.com: forbidden; add this rule to the ClusterRole: `+
			`{apiGroups: ["example.com"], resources: ["widgets"], verbs: ["create"]}`)
		f.Forget(writer.Reports, func(writer.Target) bool { return true })
		require.Empty(t, f.Problems())
	})
}
