// Package sim runs the real control against a simulated clock, store, nodes and users, in one goroutine.
// A seed fixes every choice, so a failure replays exactly. It has only tests.
package sim
