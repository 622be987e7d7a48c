package mysqllock

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"net"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

// strictness is how much a URL asks of TLS. Of several wishes the strictest counts.
type strictness int

const (
	plain strictness = iota
	preferred
	required
	verifyCA
	verifyIdentity
)

// sslModes are the words of MySQL's clients, of MariaDB's and of PostgreSQL's.
var sslModes = map[string]strictness{
	"": plain, "disabled": plain, "disable": plain,
	"preferred": preferred, "prefer": preferred,
	"required": required, "require": required, "trust": required, "skip_verify": required,
	"verify_ca": verifyCA, "verify_identity": verifyIdentity, "verify_full": verifyIdentity,
}

// tlsSwitches ask for this much when they are on.
var tlsSwitches = map[string]strictness{
	"ssl_disabled": plain, "requireSSL": required, "ssl_verify_cert": verifyCA,
	"ssl_verify_identity": verifyIdentity, "ssl_check_hostname": verifyIdentity, "ssl_verify_server_cert": verifyIdentity,
}

// takeTLS understands dibs's own parameters and those of other clients.
func takeTLS(u *storeurl.URL, config *mysql.Config) error {
	ownCA := u.Query.Has("tls_ca")
	if !u.Query.Has("sslkey") { // then it is Prisma's name for the CA
		if err := u.Rename("sslca", "sslcert"); err != nil {
			return err
		}
	}
	only13, versionErr := takeVersions(u)
	fallBack, fallBackErr := u.TakeBool("allowFallbackToPlaintext", false)
	asked, askedErr := takeStrictness(u)
	if err := cmp.Or(versionErr, fallBackErr, askedErr,
		u.Rename("tls_ca", "ssl-ca", "ssl_ca", "sslca", "sslrootcert", "serverSslCert"),
		u.Rename("tls_cert", "ssl-cert", "ssl_cert", "sslcert"),
		u.Rename("tls_key", "ssl-key", "ssl_key", "sslkey"),
		u.Refuse("dibs reads PEM files, named by tls_ca, tls_cert and tls_key",
			"sslidentity", "trustCertificateKeyStoreUrl", "clientCertificateKeyStoreUrl", "trustStore", "keyStore", "ssl-capath", "ssl_capath", "sslcapath"),
		u.Refuse("dibs checks no revocation lists", "ssl-crl", "ssl_crl", "ssl-crlpath", "ssl_crlpath"),
		u.Refuse("dibs chooses its own ciphers", "ssl-cipher", "ssl_cipher", "sslcipher", "tlsCiphersuites", "enabledSSLCipherSuites"),
		u.Refuse("dibs pins no RSA key, so use TLS", "serverPubKey", "serverRSAPublicKeyFile", "serverRsaPublicKeyFile"),
	); err != nil {
		return err
	}
	hasCA, verificationAsked := u.Query.Has("tls_ca"), asked >= verifyCA
	if slices.Contains([]string{"true", "on", "yes", "1"}, strings.ToLower(u.Query.Get("tls"))) {
		asked = verifyIdentity
	}
	var err error
	config.TLS, err = u.TakeTLS(asked > plain)
	if err != nil || config.TLS == nil {
		return err
	}
	if verificationAsked && config.TLS.InsecureSkipVerify {
		return driver.Invalidf("the URL both asks for a verified server and has skip_verify: keep one")
	}
	config.AllowFallbackToPlaintext = asked == preferred || fallBack
	if host, _, err := net.SplitHostPort(config.Addr); err == nil {
		config.TLS.ServerName = cmp.Or(config.TLS.ServerName, host) // the driver sends none unless it verifies it
	}
	if only13 {
		config.TLS.MinVersion = tls.VersionTLS13
	}
	switch {
	case asked == verifyCA, hasCA && !ownCA && asked != verifyIdentity: // as MySQL's own clients treat a CA
		storeurl.VerifyChainOnly(config.TLS)
	case !hasCA && (asked == preferred || asked == required):
		config.TLS.InsecureSkipVerify = true
	}
	return nil
}

func takeStrictness(u *storeurl.URL) (asked strictness, _ error) {
	names := []string{"ssl-mode", "ssl_mode", "sslMode", "sslmode"}
	if value := u.Query.Get("tls"); value == "skip-verify" || value == "preferred" {
		names = append(names, "tls")
	}
	for _, name := range names {
		value, _ := u.Take(name)
		mode, known := sslModes[strings.ReplaceAll(strings.ToLower(value), "-", "_")]
		if !known {
			return 0, driver.Invalidf("the URL parameter %s must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", name)
		}
		asked = max(asked, mode)
	}
	for name, mode := range tlsSwitches {
		on, err := u.TakeBool(name, false)
		if err != nil {
			return 0, err
		}
		if on {
			asked = max(asked, mode)
		}
	}
	switch accept, _ := u.Take("sslaccept"); accept {
	case "":
	case "strict":
		asked = verifyIdentity
	case "accept_invalid_certs":
		asked = max(asked, required)
	default:
		return 0, driver.Invalidf("the URL parameter sslaccept must be strict or accept_invalid_certs")
	}
	node, nodeErr := takeNodeSSL(u)
	jdbc, jdbcErr := takeJDBCSwitches(u, asked)
	return max(asked, node, jdbc), cmp.Or(nodeErr, jdbcErr)
}

// takeJDBCSwitches reads the switches that sslMode replaced.
func takeJDBCSwitches(u *storeurl.URL, mode strictness) (strictness, error) {
	renameErr := u.Rename("useSSL", "useSsl")
	verifyGiven := u.Query.Has("verifyServerCertificate")
	use, useErr := u.TakeBool("useSSL", verifyGiven)
	verify, verifyErr := u.TakeBool("verifyServerCertificate", true)
	trust, trustErr := u.TakeBool("trustServerCertificate", false)
	switch err := cmp.Or(renameErr, useErr, verifyErr, trustErr); {
	case err != nil || !use:
		return plain, err
	case verifyGiven && verify:
		return verifyCA, nil
	case mode > plain:
		return mode, nil
	case !verify || trust:
		return required, nil
	}
	return verifyIdentity, nil
}

// takeNodeSSL reads ssl, which is a switch or, for Node's drivers, a JSON object.
func takeNodeSSL(u *storeurl.URL) (strictness, error) {
	if text := u.Query.Get("ssl"); strings.HasPrefix(text, "{") {
		u.Take("ssl")
		options := struct{ RejectUnauthorized, VerifyIdentity bool }{RejectUnauthorized: true}
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.DisallowUnknownFields()
		switch {
		case decoder.Decode(&options) != nil:
			return 0, driver.Invalidf("the URL parameter ssl may hold only rejectUnauthorized and verifyIdentity: name files with tls_ca, tls_cert and tls_key")
		case options.RejectUnauthorized || options.VerifyIdentity:
			return verifyIdentity, nil
		}
		return required, nil
	}
	switch on, err := u.TakeBool("ssl", false); {
	case err != nil:
		return 0, driver.Invalidf("the URL parameter ssl must be true, false or a JSON object: in place of a profile, name its CA's file with tls_ca")
	case on:
		return verifyIdentity, nil
	}
	return plain, nil
}

// takeVersions reports whether a list of TLS versions leaves only 1.3.
func takeVersions(u *storeurl.URL) (only13 bool, _ error) {
	for _, name := range []string{"tls-version", "tls_version", "tlsVersions", "enabledTLSProtocols", "enabledSslProtocolSuites"} {
		switch list, present := u.Take(name); {
		case !present || strings.Contains(list, "TLSv1.2"):
		case strings.Contains(list, "TLSv1.3"):
			only13 = true
		default:
			return false, driver.Invalidf("the URL parameter %s must list TLSv1.2 or TLSv1.3", name)
		}
	}
	return only13, nil
}
