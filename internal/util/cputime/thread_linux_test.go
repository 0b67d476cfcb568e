package cputime_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
)

func TestAThreadsClockCountsItsOwnWorkAlone(t *testing.T) {
	const work = 200 * time.Millisecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	idle, used := cputime.CurrentThread(), make(chan time.Duration)
	start := idle.Read()
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		busy := cputime.CurrentThread()
		for end := busy.Read() + work; busy.Read() < end; {
			continue
		}
		used <- idle.Read() - start
	}()
	require.Less(t, <-used, work/2)
	require.GreaterOrEqual(t, cputime.Process(), work)
}
