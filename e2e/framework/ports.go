package framework

import (
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
)

// The same blocks and lock files as in tests/harness/src/ports.rs, which explains them.
const portBlock = 64

var portRanges = [][2]int{{12416, 19968}, {24000, 32000}}

var ports struct {
	sync.Mutex
	locks     []*os.File
	next, end int
}

// FreePort returns a port on 127.0.0.1 that is the caller's for as long as this process lives.
func FreePort(t testing.TB) int {
	t.Helper()
	ports.Lock()
	defer ports.Unlock()
	for {
		if ports.next == ports.end && !claimPortBlock() {
			t.Fatal("every block of test ports is claimed")
		}
		port := ports.next
		ports.next++
		if canBind(port) {
			return port
		}
	}
}

func canBind(port int) bool {
	// A child forked meanwhile would keep the probe's socket open until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	_ = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	return syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func claimPortBlock() bool {
	for _, span := range portRanges {
		for first := span[0]; first < span[1]; first += portBlock {
			lock, err := os.Create(fmt.Sprintf("/tmp/quorate-test-ports-%d.lock", first))
			if err != nil {
				continue
			}
			if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
				ports.locks = append(ports.locks, lock)
				ports.next, ports.end = first, first+portBlock
				return true
			}
			lock.Close()
		}
	}
	return false
}

// FreeURL is a URL on a FreePort.
func FreeURL(t testing.TB, scheme string) string {
	t.Helper()
	return scheme + "://" + net.JoinHostPort("127.0.0.1", fmt.Sprint(FreePort(t)))
}
