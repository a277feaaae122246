package storm

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// A call is one caller's GET, with all its attempts.
type call struct {
	at          time.Duration // from the start of the trouble
	isOther     bool          // it is one of Scenario.Others
	isNeighbour bool          // it is one of Scenario.Neighbours
	isDoomed    bool          // it is one of Scenario.Doomed
	isBroken    bool          // it is one of Scenario.Broken
	process     int           // modulo their number
	luck        rand.PCG      // for its requests, so that its first one is the same for every client

	requests  int
	took      time.Duration
	succeeded bool
	notFound  bool // it got a 404
}

func seeded(seed uint64) *rand.Rand {
	return rand.New(rand.NewPCG(1, seed)) //nolint:gosec // Seeded, to be repeatable.
}

// calls returns the calls in the order of their arrival, which is a Poisson process.
func (sc Scenario) calls(seed uint64) (calls []call) {
	random := seeded(seed)
	add := func(c call) {
		c.process = random.Int()
		c.luck = *rand.NewPCG(random.Uint64(), random.Uint64())
		if !sc.Uneven {
			c.process = len(calls)
		}
		calls = append(calls, c)
	}
	arrive := func(c call, phaseAt func(time.Duration) Phase) {
		for at := -sc.Usual.Lasts; at < sc.Until+sc.After && phaseAt(at).Rate > 0; {
			c.at = at
			add(c)
			at += time.Duration(random.ExpFloat64() / phaseAt(at).Rate * float64(time.Second))
		}
	}
	arrive(call{}, sc.at)
	arrive(call{isOther: true}, func(time.Duration) Phase { return sc.Others })
	arrive(call{isNeighbour: true}, func(time.Duration) Phase { return sc.Neighbours })
	for range sc.Burst {
		add(call{})
	}
	slices.SortFunc(calls, func(a, b call) int { return cmp.Compare(a.at, b.at) })
	for i := range calls {
		calls[i].isDoomed = i < sc.Doomed
		calls[i].isBroken = random.Float64() < sc.Broken
	}
	return calls
}

func (sc Scenario) outcomeOf(calls []call) Outcome {
	var failed, requests, neighbours, neighboursFailed float64
	var times []time.Duration
	for _, c := range calls {
		if c.at < sc.From || c.at >= sc.Until || c.isOther || c.isBroken {
			continue
		}
		if c.isNeighbour {
			neighbours++
			if !c.succeeded {
				neighboursFailed++
			}
			continue
		}
		times = append(times, c.took)
		requests += float64(c.requests)
		if !c.succeeded && !c.notFound {
			failed++
		}
	}
	slices.Sort(times)
	counted := float64(len(times))
	return Outcome{
		Failed:           100 * failed / counted,
		Requests:         requests / counted,
		P99:              times[len(times)*99/100],
		NeighboursFailed: 100 * neighboursFailed / max(neighbours, 1),
	}
}
