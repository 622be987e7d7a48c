package storeurl

import (
	"crypto/tls"
	"crypto/x509"
	"os"
)

// TakeTLS takes the parameters tls, tls_ca, tls_cert, tls_key, tls_server_name
// and skip_verify. It returns nil unless one of them, or the scheme (implied),
// asks for TLS. ServerName stays empty unless it was given.
func (u *URL) TakeTLS(implied bool) *tls.Config {
	ca, cert, key := u.TakeString("tls_ca", ""), u.TakeString("tls_cert", ""), u.TakeString("tls_key", "")
	serverName := u.TakeString("tls_server_name", "")
	skipVerify := u.TakeBool("skip_verify", false)
	implied = implied || skipVerify || ca+cert+key+serverName != ""
	enabled := u.TakeBool("tls", implied)
	if implied && !enabled {
		u.Failf("the URL both asks for TLS and has tls=off")
	}
	if !enabled {
		return nil
	}

	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: serverName, InsecureSkipVerify: skipVerify}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(ca); err != nil {
			u.Failf("tls_ca: %w", err)
		} else if !config.RootCAs.AppendCertsFromPEM(pem) {
			u.Failf("tls_ca: %q holds no PEM certificate", ca)
		}
	}
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			u.Failf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config
}

// VerifyChainOnly has config accept a trusted certificate whatever host it names, as the
// ones that MySQL makes for itself need. A config that verifies nothing stays so.
func VerifyChainOnly(config *tls.Config) {
	if config.InsecureSkipVerify {
		return
	}
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(cert)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
