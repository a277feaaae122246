package storm

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

const ms, s = time.Millisecond, time.Second

// steady is a minute of good health, in which a gate can learn.
func steady(rate float64, takes time.Duration) Phase {
	return Phase{Lasts: 60 * s, Rate: rate, Takes: takes}
}

// withRoom is a server that has room for any load, and two minutes of trouble.
func withRoom(sc Scenario) Scenario {
	sc.Until, sc.Uneven = 120*s, true
	return sc
}

// outageWithRoom is a server that has room for any load, and is down once. Only the calls that
// start in the outage count. Before it, a gate sees at least 40 call-times of traffic.
func outageWithRoom(lasts time.Duration, sc Scenario) Scenario {
	sc.Usual.Lasts, sc.Trouble = max(sc.Usual.Lasts, 40*sc.Usual.Takes), []Phase{{Lasts: lasts, Refuses: 1}}
	sc.Until, sc.After, sc.Uneven = lasts, sc.deadline(), true
	return sc
}

// nearItsLimit is a server that completes 100 requests a second, so a rate is also a load in percent.
func nearItsLimit(sc Scenario) Scenario {
	sc.Workers, sc.Usual.Takes, sc.Timeout, sc.Until = 10, 100*ms, cmp.Or(sc.Timeout, s), sc.From+160*s
	return sc
}

// startsInAnOverload is a client whose gate has never seen the server in good health.
func startsInAnOverload(load float64) Scenario {
	name := fmt.Sprintf("At %.0f%%, the client starts with 3 s of work queued; uneven calls, from second 200", load)
	return nearItsLimit(Scenario{Name: name, Usual: Phase{Rate: load}, Backlog: 3 * s, From: 200 * s, Uneven: true})
}

var (
	load70, load85 = steady(70, 0), steady(85, 0)
	down10         = []Phase{{Lasts: 10 * s, Refuses: 1}}
	twice10        = []Phase{{Lasts: 10 * s, Rate: 140}}
	longPolls      = Phase{Rate: 70.0 / 9, Takes: 20 * s}
)

// Outage is the scenario that the gate was made for.
var Outage = nearItsLimit(Scenario{Name: "Down for 10 s", Usual: load70, Trouble: down10})

// Scenarios are what the checks and the figures run.
var Scenarios = []Scenario{
	withRoom(Scenario{Name: "200 calls a second, each taking 5 s; a fifth fail; 60 s deadline",
		Usual: steady(200, 5*s), Trouble: []Phase{{Lasts: time.Hour, Fails: 0.2}}, Deadline: 60 * s}),
	withRoom(Scenario{Name: "100 calls a second, each taking 200 ms; five outages of 5 s, 20 s apart",
		Usual: steady(100, 200*ms), Trouble: slices.Repeat([]Phase{{Lasts: 5 * s, Refuses: 1}, {Lasts: 15 * s}}, 5)}),
	withRoom(Scenario{Name: "200 calls a second, each taking 100 ms; a quarter fail for 8 s in 20; 3 attempts", MaxAttempts: 3,
		Usual: steady(200, 100*ms), Trouble: slices.Repeat([]Phase{{Lasts: 8 * s, Refuses: 0.25}, {Lasts: 12 * s}}, 6)}),
	withRoom(Scenario{Name: "1,000 calls a second, each taking 100 ms; 5% fail; the caller allows 300 at once", AtOnce: 300,
		Usual: steady(1000, 100*ms), Trouble: []Phase{{Lasts: time.Hour, Fails: 0.05}}}),
	withRoom(Scenario{Name: "5 calls a second for ten minutes, then 50, each taking 500 ms; a tenth fail",
		Usual: Phase{Lasts: 600 * s, Rate: 5, Takes: 500 * ms}, Trouble: []Phase{{Lasts: time.Hour, Rate: 50, Fails: 0.1}}}),
	withRoom(Scenario{Name: "100 calls a second, each taking 200 ms; half fail", Loses: 15, Runs: 3,
		Usual: steady(100, 200*ms), Trouble: []Phase{{Lasts: time.Hour, Fails: 0.5}}}),
	withRoom(Scenario{Name: "100 calls a second, each taking 200 ms; a tenth fail, and 95% of answers are 404; 3 s deadline", NotFound: 0.95,
		Usual: steady(100, 200*ms), Trouble: []Phase{{Lasts: time.Hour, Fails: 0.1}}, Deadline: 3 * s}),
	withRoom(Scenario{Name: "30 calls a second, each taking 5 s; down for 10 s", Usual: steady(30, 5*s), Trouble: down10, Loses: 2}),
	outageWithRoom(15*s, Scenario{Name: "5 calls a second, each taking 10 s; an outage of 15 s; 2 minute deadline",
		Usual: steady(5, 10*s), Deadline: 120 * s, Runs: 5}),
	outageWithRoom(10*s, Scenario{Name: "30 calls a second, each taking 3 s; an outage of 10 s", Usual: steady(30, 3*s), Runs: 5, Loses: 3}),
	outageWithRoom(300*ms, Scenario{Name: "20 calls a second, each taking 500 ms; an outage of 300 ms, five minutes after four calls failed; 5 s deadline",
		Usual: Phase{Lasts: 305 * s, Rate: 20, Takes: 500 * ms}, Doomed: 4, Deadline: 5 * s, Runs: 10}),
	outageWithRoom(5*s, Scenario{Name: "30 calls a second, each taking 1 s; an outage of 5 s; 10 s deadline", Limit: true,
		Usual: steady(30, s), Deadline: 10 * s, Runs: 5}),
	withRoom(Scenario{Name: "50 calls a second, each taking 50 ms; a fifth hang for 5 s", Limit: true, Slots: 200,
		Usual: steady(50, 50*ms), Trouble: []Phase{{Lasts: time.Hour, Hangs: 0.2}}, Timeout: 5 * s}),
	withRoom(Scenario{Name: "10 calls a second; their time goes from 0.5 to 1.5 s, and a fifth fail", Limit: true, Slots: 30,
		Usual: Phase{Lasts: 600 * s, Rate: 10, Takes: 500 * ms}, Trouble: []Phase{{Lasts: time.Hour, Takes: 1500 * ms, Fails: 0.2}}}),
	withRoom(Scenario{Name: "200 calls at once and no more, each taking 1 s; down for the first second", Limit: true, Slots: 200,
		Usual: Phase{Takes: s}, Burst: 200, Trouble: []Phase{{Lasts: s, Refuses: 1}}}),
	withRoom(Scenario{Name: "100 calls a second, each taking 100 ms; 5% fail; a tenth go to a broken route; 2 minute deadline",
		Limit: true, Slots: 200, Timed: true,
		Usual: steady(100, 100*ms), Trouble: []Phase{{Lasts: time.Hour, Fails: 0.05}}, Broken: 0.1, Deadline: 120 * s}),

	Outage,
	nearItsLimit(Scenario{Name: "The same, from 30 processes", Usual: load70, Trouble: down10, Processes: 30}),
	nearItsLimit(Scenario{Name: "The same at 85%, from 10 processes", Usual: load85, Trouble: down10, Processes: 10}),
	nearItsLimit(Scenario{Name: "Twice the calls for 10 s", Usual: load70, Trouble: twice10}),
	nearItsLimit(Scenario{Name: "Twice the calls for 10 s, from 10 processes, among as many cache hits",
		Usual: load70, Trouble: twice10, Processes: 10, Others: Phase{Rate: 70, Takes: ms}}),
	nearItsLimit(Scenario{Name: "Twice the calls for 10 s; a tenth are long polls of 20 s",
		Usual: load70, Trouble: twice10, Others: longPolls, Runs: 6}),
	nearItsLimit(Scenario{Name: "120% for 30 s, from 10 processes; costly 503s",
		Usual: load70, Trouble: []Phase{{Lasts: 30 * s, Rate: 120}}, Queue: 200 * ms, Processes: 10}),
	startsInAnOverload(65),
	nearItsLimit(Scenario{Name: "Down for 10 s, from 40 processes", Limit: true,
		Usual: load70, Trouble: down10, Processes: 40}),
	nearItsLimit(Scenario{Name: "Down for 10 s at 85%, from 20 processes", Limit: true,
		Usual: load85, Trouble: down10, Processes: 20}),
	nearItsLimit(Scenario{Name: "Down for 10 s, from one process with `Slots: 200`", Limit: true,
		Usual: load70, Trouble: down10, WrongSlots: 200}),
	nearItsLimit(Scenario{Name: "Down for 10 s at 85%; the 504 comes after 250 ms", Limit: true,
		Usual: load85, Trouble: down10, Timeout: 250 * ms}),
	nearItsLimit(Scenario{Name: "At 85%, 10 processes start during an overload", Limit: true,
		Usual: Phase{Rate: 85}, Trouble: []Phase{{Lasts: 10 * s, Rate: 130}}, Processes: 10}),
	nearItsLimit(Scenario{Name: "Down for 10 s at 85%, from 10 processes; uneven calls", Limit: true,
		Usual: load85, Trouble: down10, Processes: 10, Uneven: true}),
	nearItsLimit(Scenario{Name: "The long polls, once the gate has seen ten minutes of them", Limit: true,
		Usual: Phase{Lasts: 600 * s, Rate: 70}, Trouble: twice10, Others: longPolls}),
}

// SeededLoads returns three kinds of trouble. Two have a load of 4 to 600 calls a second, of 2 ms
// to 4 s. In flaky, the server has room, and up to 30% of its requests fail. In outage, it has enough
// workers to be at most 70% busy, and it is down for 10 s. In slow, it has room and is down for
// 2 to 15 s, under 4 to 60 calls a second, of 200 ms to 15 s, with a deadline of 2 minutes.
func SeededLoads(seed uint64) []Scenario {
	random := seeded(seed)
	logUniform := func(low, high float64) float64 { return low * math.Pow(high/low, random.Float64()) }
	usual := steady(logUniform(4, 600), time.Duration(logUniform(2, 4000))*ms)
	load := Scenario{Usual: usual, Until: 60 * s, Uneven: true}
	name := fmt.Sprintf("%.0f calls a second, each taking %v; ", usual.Rate, usual.Takes)

	flaky, outage := load, load
	share := 0.05 + 0.25*random.Float64()
	flaky.Name, flaky.Trouble = fmt.Sprintf("%s%.0f%% fail", name, 100*share), []Phase{{Lasts: time.Hour, Fails: share}}
	if seed%2 == 1 {
		flaky.Name, flaky.Trouble = flaky.Name+" at once", []Phase{{Lasts: time.Hour, Refuses: share}}
	}

	outage.Name, outage.Trouble = name+"down for 10 s", down10
	outage.Workers = int(math.Ceil(usual.Rate * usual.Takes.Seconds() / 0.7))
	outage.Timeout = max(10*usual.Takes, s)

	usual = steady(logUniform(4, 60), time.Duration(logUniform(200, 15000))*ms)
	lasts := time.Duration(logUniform(2, 15)) * s
	name = fmt.Sprintf("%.0f calls a second, each taking %v; with room, an outage of %v", usual.Rate, usual.Takes, lasts)
	slow := outageWithRoom(lasts, Scenario{Name: name, Usual: usual, Deadline: 120 * s})
	slow.Runs = int(math.Ceil(400 / (usual.Rate * lasts.Seconds()))) // so that one unlucky call is well under a point

	// At 5 calls a second a gate has few slots, and after a long outage about 1% of the callers run out of attempts.
	// That share varies, so these loads need more runs.
	slow.Loses = 3
	if usual.Rate < 6 && lasts > 10*s {
		slow.Runs *= 4
	}
	return []Scenario{flaky, outage, slow}
}
