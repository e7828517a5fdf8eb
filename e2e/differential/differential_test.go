// Package differential sends the same seeded random requests to quorate and to etcd, and compares
// every reply, error and event. explained_test.go lists the differences that it allows.
//
//	DIFFERENTIAL_REQUESTS  how many to compare at least (default 8000)
//	DIFFERENTIAL_SEED      the seed of the first pair of servers (default 1)
package differential

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const (
	defaultRequests = 8000
	leastPairs      = 4
	// A pair is replaced after so many, so that a failing seed replays quickly.
	mostRequestsPerPair = 20000
)

func TestRepliesEqualEtcds(t *testing.T) {
	requests, firstSeed := knob(t, "DIFFERENTIAL_REQUESTS", defaultRequests), knob(t, "DIFFERENTIAL_SEED", 1)
	pairs := max(leastPairs, (requests+mostRequestsPerPair-1)/mostRequestsPerPair)
	minor := framework.Minor(t, reference(t))

	var mutex sync.Mutex
	total := newTally()
	t.Cleanup(func() { t.Logf("against etcd 3.%d: %s", minor, total) })
	for seed := firstSeed; seed < firstSeed+pairs; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			s := newSession(t, seed, minor)
			s.run((requests + pairs - 1) / pairs)
			mutex.Lock()
			defer mutex.Unlock()
			total.add(s.tally)
		})
	}
}

// reference is the release whose API quorate serves, unless ETCD_BIN_DIR names another.
func reference(t *testing.T) string {
	if os.Getenv("ETCD_BIN_DIR") != "" {
		return framework.Etcd(t)
	}
	return framework.NewestEtcd(t)
}

func knob(t *testing.T, name string, otherwise int) int {
	if os.Getenv(name) == "" {
		return otherwise
	}
	value, err := strconv.Atoi(os.Getenv(name))
	require.NoError(t, err, name)
	return value
}
