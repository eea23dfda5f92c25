package main

import "testing"

func TestOnlyALargeHeapIsCollectedOften(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 100, 4: 100, 16: 100, 25: 28, 32: 20, 10_000: 20} {
		if got := growth(mebibytes << 20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}
