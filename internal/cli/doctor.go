package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/api/client"
	"github.com/shardkeeper/shardkeeper/internal/api/format"
	"github.com/shardkeeper/shardkeeper/internal/cli/doctor"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

// Doctor checks a set-up, and prints each result.
type Doctor struct {
	// Client is not set if there is no running pool to ask.
	Client client.Client
	Format string
}

// Run fails on a fault, or on something that could not be checked.
func (d *Doctor) Run(ctx context.Context, streams Streams, setup doctor.Setup) error {
	if d.Client.IsSet() {
		setup.Pool = func(ctx context.Context) ([]finding.Problem, []pool.OPAStatus, error) {
			status, err := d.Client.Status(ctx)
			return withGapIfIncomplete(status.Complete, status.Problems), status.OPAs, err
		}
	}
	counts := map[doctor.Outcome]int{}
	fails := false
	doctor.Run(ctx, setup, func(result doctor.Result) {
		counts[result.Outcome]++
		fails = fails || result.Fails()
		d.print(streams.Out, result)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	fmt.Fprintf(streams.Err, "%s, %s, %d unchecked\n",
		counted(counts[doctor.Fault], "fault"), counted(counts[doctor.Warning], "warning"), counts[doctor.Unchecked])
	if fails {
		return errFailed
	}
	return nil
}

func (d *Doctor) print(out io.Writer, result doctor.Result) {
	result.Message = withoutPasswords(result.Message)
	if d.Format == format.JSONL {
		_ = json.NewEncoder(out).Encode(result)
		return
	}
	label := string(result.Outcome)
	if result.Fails() {
		label = strings.ToUpper(label)
	}
	fmt.Fprintf(out, "%-10s%s: %s\n", label, printable(result.Subject), printable(result.Message))
	if result.Fix != "" {
		fmt.Fprintf(out, "%10s%s\n", "fix: ", printable(result.Fix))
	}
}
