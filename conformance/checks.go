// Package conformance is the conformance suite. It holds a live Zero to the unit contract and its
// seven guarantees, through the API and what pods see, and nothing else.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/zero/zero/client"
	"github.com/zero/zero/schemas/strict"
)

type check struct {
	name string
	run  func(*checkRun)
}

var all = []check{
	{"variables", variables},
	{"files", files},
	{"signals", signals},
	{"allocate-and-reserve", allocateAndReserve},
	{"health", health},
	{"schemas", schemas},
	{"isolation", isolation},
	{"ready-means-ready", readyMeansReady},
	{"allocate-is-atomic", allocateIsAtomic},
	{"seats", seats},
	{"drain-before-kill", drainBeforeKill},
	{"stopped-costs-nothing", stoppedCostsNothing},
	{"fast-refusal", fastRefusal},
	{"out-of-load-balancing", outOfLoadBalancing},
	{"events-never-skip", eventsNeverSkip},
	{"ingress-ready", throughIngress(readyMeansReady)},
	{"ingress-allocate", throughIngress(allocationsByHostName)},
	{"ingress-drain", throughIngress(drainBeforeKill)},
	{"ingress-stopped", throughIngress(stoppedCostsNothing)},
	{"ingress-refusal", throughIngress(fastRefusal)},
	{"ingress-balancing", throughIngress(outOfIngress)},
}

// The time bounds, which Options.Slow multiplies.
const (
	atOnce       = 500 * time.Millisecond
	aboutASecond = 1500 * time.Millisecond
	// stepTimeout is for a whole check, or for a step of setting up or clearing away.
	stepTimeout = 30 * time.Second
)

// MaxSlow is the largest Options.Slow.
const MaxSlow = 100

// Options say what to check, and how.
type Options struct {
	// Program is a static executable of this architecture, which runs probe.Run when it is given Arguments.
	Program   string
	Arguments []string
	// Node, unless empty, gets every pod.
	Node string
	// Run is a regular expression that picks checks by name.
	Run string
	// NoIngress leaves out the checks through host names, for which every node listens at ports 80 and 443.
	NoIngress bool
	// Slow multiplies every time bound, and is 1 or more.
	Slow float64
	// Began is called before anything is created, and Checked after each check.
	Began   func(Report)
	Checked func(Result)
}

// Run runs the checks and removes all that it has made, even once the context has ended.
// A check that fails is in the report, and is no error.
func Run(ctx context.Context, control *client.Client, options Options) (report Report, err error) {
	began := time.Now()
	chosen, err := choose(options.Run)
	if err != nil {
		return report, err
	}
	if inRange := options.Slow >= 1 && options.Slow <= MaxSlow; !inRange {
		return report, fmt.Errorf("--slow takes a factor from 1 to %d", MaxSlow)
	}
	s := newFixture(control, options)
	if err := s.findNodes(ctx); err != nil {
		return report, err
	}
	report = Report{Version: 1, Namespace: s.name, Nodes: s.nodes, LeftOut: s.leftOut, Slow: options.Slow}
	options.Began(report)
	err = s.setUp(ctx)
	for _, check := range chosen {
		if err != nil {
			break
		}
		result := s.try(ctx, check)
		err = context.Cause(ctx)
		if err == nil {
			report.Checks = append(report.Checks, result)
			options.Checked(result)
			err = s.deleteWorkloads(ctx)
		}
	}
	if left := s.clear(context.WithoutCancel(ctx)); left != nil {
		err = errors.Join(left, plain(err))
	}
	if err != nil {
		report.Error = err.Error()
	}
	report.Passed, report.Seconds = err == nil && report.Failed() == 0, time.Since(began).Seconds()
	return report, err
}

// plain keeps an error's words and drops its kind, so that an interruption cannot hide what was left behind.
func plain(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

func choose(pattern string) ([]check, error) {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("--run takes a regular expression: %w", err)
	}
	var names []string
	chosen := slices.DeleteFunc(slices.Clone(all), func(c check) bool {
		names = append(names, c.name)
		return !wanted.MatchString(c.name)
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("--run matches no check; they are %s", strict.List(names, "and"))
	}
	return chosen, nil
}

// try runs a check on a goroutine of its own, which a failure ends.
func (s *fixture) try(ctx context.Context, c check) Result {
	ctx, cancel := context.WithTimeoutCause(ctx, s.scaled(stepTimeout), fmt.Errorf("the check's %v ran out", s.scaled(stepTimeout)))
	defer cancel()
	t, began, done := &checkRun{fixture: s, ctx: ctx, name: c.name}, time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		c.run(t)
	}()
	<-done
	t.closeConnections()
	return Result{Name: c.name, Passed: t.failure+t.skipped == "", Failure: t.failure, Skipped: t.skipped, Figures: t.figures,
		Seconds: time.Since(began).Seconds()}
}
