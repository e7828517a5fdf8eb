package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// tally shows what a run covered.
type tally struct {
	requests, events int
	// By method and outcome, and by the reason for not sending.
	outcomes, withheld map[string]int
}

func newTally() *tally {
	return &tally{outcomes: map[string]int{}, withheld: map[string]int{}}
}

func (t *tally) add(other *tally) {
	t.requests += other.requests
	t.events += other.events
	for outcome, count := range other.outcomes {
		t.outcomes[outcome] += count
	}
	for reason, count := range other.withheld {
		t.withheld[reason] += count
	}
}

func (t *tally) String() string {
	var text strings.Builder
	list := func(title string, counts map[string]int) {
		fmt.Fprintln(&text, title)
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(&text, "%9d %s\n", counts[name], name)
		}
	}
	list(fmt.Sprintf("%d requests and %d events compared:", t.requests, t.events), t.outcomes)
	list("not sent, and not counted above:", t.withheld)
	return text.String()
}
