package etcdlock

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"
)

func TestG9_AFrozenMemberKeepsNoConnectionForAPage(t *testing.T) {
	t.Parallel()
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() { _, _, _ = newHTTPClient(&tls.Config{}).get(ctx, frozen.Addr().String(), "/version") }()

	conn, err := frozen.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	giveUp()
	if err := conn.SetReadDeadline(time.Now().Add(20 * time.Second)); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, conn); err != nil {
		t.Fatalf("the handshake outlived its request: %v", err)
	}
}
