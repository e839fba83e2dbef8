package source

import (
	"maps"
	"slices"
)

// Cycles returns cycles of calls, each as its steps in order. Every module that
// is on a cycle is on one of them. Listing all could take exponential time.
func Cycles(calls []Call) [][]Call {
	byCaller := map[string][]Call{}
	for _, call := range calls {
		byCaller[call.From.Module] = append(byCaller[call.From.Module], call)
	}
	var cycles [][]Call
	listed := map[string]bool{}
	for _, module := range slices.Sorted(maps.Keys(byCaller)) {
		if listed[module] {
			continue
		}
		cycle := shortestCycle(module, byCaller)
		for _, step := range cycle {
			listed[step.From.Module] = true
		}
		if cycle != nil {
			cycles = append(cycles, cycle)
		}
	}
	return cycles
}

// shortestCycle searches breadth first, and returns nil if no calls lead back to start.
func shortestCycle(start string, byCaller map[string][]Call) []Call {
	reachedBy := map[string]*Call{}
	for queue := []string{start}; len(queue) > 0 && reachedBy[start] == nil; queue = queue[1:] {
		calls := byCaller[queue[0]]
		for i := range calls {
			callee := calls[i].Import.Module
			if reachedBy[callee] == nil {
				reachedBy[callee] = &calls[i]
				queue = append(queue, callee)
			}
		}
	}
	var cycle []Call
	for step := reachedBy[start]; step != nil; step = reachedBy[step.From.Module] {
		cycle = append(cycle, *step)
		if step.From.Module == start {
			break
		}
	}
	slices.Reverse(cycle)
	return cycle
}
