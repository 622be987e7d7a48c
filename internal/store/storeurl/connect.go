package storeurl

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// OpenTimeout is how long an Opener waits for the store's first answer, given the
// URL's connect timeout or 0. Nothing above the Opener cuts that short.
func OpenTimeout(connectTimeout time.Duration) time.Duration {
	return max(connectTimeout, driver.CallTimeout)
}

// Advice is a backend's words for the cures of a failure to connect. An empty
// one is not offered.
type Advice struct {
	CA         string // the parameter that names a CA's file
	ServerName string // the parameter that names the host in the certificate

	// These are for protocols in which a server does not say whether it speaks TLS.
	// Set the one that would change what the URL does now, as in "write rediss://".
	UseTLS, DropTLS string
}

// TLSAdvice is the Advice for a URL whose TLS settings are all from TakeTLS, which returned config.
func TLSAdvice(config *tls.Config) Advice {
	if config == nil {
		return Advice{UseTLS: "add tls=on to the URL"}
	}
	return Advice{CA: "tls_ca", ServerName: "tls_server_name", DropTLS: "take the TLS parameters out of the URL"}
}

// Explain adds the likely cure to an error from connecting.
func (a Advice) Explain(err error) error {
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
	switch {
	case err == nil || driver.Refused(err):
		return err
	case a.CA != "" && is[x509.UnknownAuthorityError](err):
		return fmt.Errorf("%w (to trust the server's CA or its self-signed certificate, add %s=FILE to the URL)", err, a.CA)
	case a.ServerName != "" && is[x509.HostnameError](err):
		return fmt.Errorf("%w (to expect another name in the certificate, add %s=NAME to the URL)", err, a.ServerName)
	case a.DropTLS != "" && (hungUp || is[tls.RecordHeaderError](err) || silent(err)):
		return fmt.Errorf("%w (if this port does not speak TLS, %s)", err, a.DropTLS)
	case a.UseTLS != "" && hungUp:
		return fmt.Errorf("%w (if this port speaks TLS, %s)", err, a.UseTLS)
	}
	return err
}

// silent reports a timeout other than a dial's. A plain server may take the start
// of a handshake for an unfinished command, and wait for the rest.
func silent(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && op.Timeout()
	}
	return errors.Is(err, context.DeadlineExceeded)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
