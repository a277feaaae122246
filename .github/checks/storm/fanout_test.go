package storm

import (
	"fmt"
	"testing"
	"time"
)

// This is the third row of the README's table of gates. The deadline is the Timeout of its client.
func TestAFanOutNeedsEnoughSlotsOrNoGate(t *testing.T) {
	for _, c := range []struct {
		takes       time.Duration
		enoughSlots int
	}{
		{takes: 300 * ms, enoughSlots: 10},
		{takes: 2 * s, enoughSlots: 50},
	} {
		t.Run(c.takes.String(), func(t *testing.T) {
			sc := Scenario{Burst: 300, Usual: Phase{Takes: c.takes}, Trouble: []Phase{{Lasts: s, Refuses: 1}},
				Until: s, Deadline: 120 * s}
			failed := func(setup Setup) float64 { return sc.Mean(t, 10, setup.RoundTrip).Failed }

			const almostNone, many = 0.5, 10
			wantAtMost(t, "% that fail with no gate", failed(sc.NoGate()), almostNone)
			for _, slots := range []int{0, 10, 50} {
				what := fmt.Sprint("% that fail with Slots: ", slots)
				if slots < c.enoughSlots {
					wantAtLeast(t, what, failed(sc.Gate(slots)), many)
				} else {
					wantAtMost(t, what, failed(sc.Gate(slots)), almostNone)
				}
			}
		})
	}
}
