package testenv

import (
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPortStaysReservedWhileItsServerIsDown(t *testing.T) {
	port := Port(t)
	server, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	require.NoError(t, server.Close())

	other, reservation, err := reservePort(port - firstPort)
	require.NoError(t, err)
	require.NoError(t, reservation.Close())
	require.NotEqual(t, port, other)
}
