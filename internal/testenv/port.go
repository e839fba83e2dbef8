package testenv

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// Servers' ports lie below the ephemeral range, so that no client takes one during a restart.
const (
	firstPort = 12000
	portCount = 18000
)

// Port returns a free TCP port of loopback. Until the test ends no other test
// gets it, in any process. So the clients of a server that is down never reach
// another test's server instead.
func Port(t testing.TB) int {
	t.Helper()
	port, reservation, err := reservePort(rand.IntN(portCount))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, reservation.Close()) })
	return port
}

// reservePort takes the first free port from the given offset in the range. The
// reservation is the UDP port of the same number: a lock that every process
// sees, and that ends when this one dies.
func reservePort(offset int) (port int, reservation io.Closer, err error) {
	for step := range portCount {
		port = firstPort + (offset+step)%portCount
		reservation, err = reserve(fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			return port, reservation, nil
		}
	}
	return 0, nil, fmt.Errorf("no port is free: %w", err)
}

func reserve(address string) (io.Closer, error) {
	reservation, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	// Some program that is no test may listen there.
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, errors.Join(err, reservation.Close())
	}
	return reservation, listener.Close()
}
