package main

import (
	"fmt"
	"math"
	"slices"
)

// sample is one figure from each round. It is empty for a system that was left
// out; its median is then NaN, and so is whatever is computed from it.
type sample []float64

func (s sample) median() float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// String gives the median, and half the range as a share of it.
func (s sample) String() string {
	median := s.median()
	if len(s) < 2 || median == 0 {
		return number(median)
	}
	return fmt.Sprintf("%s ±%.0f%%", number(median), 50*(slices.Max(s)-slices.Min(s))/math.Abs(median))
}

// perSecond turns nanoseconds for each event into events a second.
func (s sample) perSecond() sample {
	var rates sample
	for _, nanoseconds := range s {
		rates = append(rates, 1e9/nanoseconds)
	}
	return rates
}

func perSecond(took map[string]sample) map[string]sample {
	rates := map[string]sample{}
	for name, s := range took {
		rates[name] = s.perSecond()
	}
	return rates
}

// over is the ratio of the medians.
func (s sample) over(other sample) float64 { return s.median() / other.median() }
