package storeurl

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func TestTimeoutsHaveAUnitOrTakeOne(t *testing.T) {
	const refused = -1
	for query, want := range map[string]time.Duration{
		"": 0, "a=0": 0, "a=-1": 0, "a=1500": 1500 * time.Millisecond, "a=0.5": 500 * time.Microsecond, "a=1m&b=2s": time.Minute,
		"a=soon": refused, "a=": refused, "a=NaN": refused, "a=1e30": refused,
	} {
		u, _ := Parse("s://h?"+query, 1)
		got := u.TakeTimeout(time.Millisecond, "a", "b")
		err := u.Err()
		if errors.Is(err, driver.ErrInvalid) {
			got = refused
		}
		if got != want || len(u.Query) > 0 {
			t.Errorf("%q gives %v, %v", query, got, err)
		}
	}
}

func TestAdviceNamesTheCure(t *testing.T) {
	certFile, keyFile := rig.Certificate(t, t.TempDir())
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	secure := func(conn net.Conn) {
		_ = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{pair}}).Handshake()
	}
	plain := func(conn net.Conn) {
		_, _ = io.WriteString(conn, "-ERR unknown command\r\n")
		_, _ = io.Copy(io.Discard, conn)
	}
	expecting := func(name string) func(net.Conn) error {
		return func(conn net.Conn) error { return tls.Client(conn, &tls.Config{ServerName: name}).Handshake() }
	}
	ping := func(conn net.Conn) error {
		_, _ = io.WriteString(conn, "PING\r\n")
		_, err := io.ReadFull(conn, make([]byte, 100))
		return err
	}
	for want, c := range map[string]struct {
		server func(net.Conn)
		client func(net.Conn) error
		advice Advice
	}{
		"add ca=FILE":   {secure, expecting("localhost"), Advice{CA: "ca", DropTLS: "write s://"}},
		"add name=NAME": {secure, expecting("other"), Advice{CA: "ca", ServerName: "name"}},
		"write s://":    {plain, expecting("localhost"), Advice{CA: "ca", DropTLS: "write s://"}},
		"write ss://":   {secure, ping, Advice{UseTLS: "write ss://"}},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			defer listener.Close()
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				c.server(conn)
			}
		}()
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		failure := c.client(conn)
		_ = conn.Close()
		if err := c.advice.Explain(failure); err == nil || !errors.Is(err, failure) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
