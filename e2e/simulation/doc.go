// Package simulation runs real clients against each other on simulated time, on a store
// in memory and on caslock. A seed chooses their calls, the faults and the order of goroutines, and
// replays them. The engine checks its invariants at each step, since package peek turns that on.
// docs/testing.md says what is checked.
//
// By default it runs a few fixed seeds. The environment changes that, as `make simulate` does:
//
//	DIBS_SIMULATE_ACQUISITIONS  go on until there were so many, on every core
//	DIBS_SIMULATE_FROM          the first seed of such a run; 1 by default
//	DIBS_SIMULATE_SEED          replay this seed alone, and print its events
package simulation
