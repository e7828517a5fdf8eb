package framework

import (
	"context"
	"testing"
	"time"
)

// Patience is how long anything may take. Only a failing test waits this long.
const Patience = 90 * time.Second

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually repeats attempt until it succeeds. A timeout reports the last error.
func Eventually(t testing.TB, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s: %v", what, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Pause spaces out attempts that are costly, such as those that start a program.
func Pause() { time.Sleep(300 * time.Millisecond) }

// Receive takes the next value from a channel, which must not close first.
func Receive[T any](t testing.TB, channel <-chan T) T {
	t.Helper()
	select {
	case value, open := <-channel:
		if !open {
			t.Fatal("the channel closed")
		}
		return value
	case <-time.After(Patience):
		t.Fatal("timed out waiting on a channel")
		panic("unreachable")
	}
}
