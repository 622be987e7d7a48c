package mysqllock

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"net"
	"strings"

	"github.com/go-sql-driver/mysql"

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
func takeTLS(u *storeurl.URL, config *mysql.Config) {
	ownCA := u.Query.Has("tls_ca")
	if !u.Query.Has("sslkey") { // then it is Prisma's name for the CA
		u.Rename("sslca", "sslcert")
	}
	only13 := takeVersions(u)
	fallBack := u.TakeBool("allowFallbackToPlaintext", false)
	asked := takeStrictness(u)
	u.Rename("tls_ca", "ssl-ca", "ssl_ca", "sslca", "sslrootcert", "serverSslCert")
	u.Rename("tls_cert", "ssl-cert", "ssl_cert", "sslcert")
	u.Rename("tls_key", "ssl-key", "ssl_key", "sslkey")
	u.Refuse("dibs reads PEM files, named by tls_ca, tls_cert and tls_key",
		"sslidentity", "trustCertificateKeyStoreUrl", "clientCertificateKeyStoreUrl", "trustStore", "keyStore", "ssl-capath", "ssl_capath", "sslcapath")
	u.Refuse("dibs checks no revocation lists", "ssl-crl", "ssl_crl", "ssl-crlpath", "ssl_crlpath")
	u.Refuse("dibs chooses its own ciphers", "ssl-cipher", "ssl_cipher", "sslcipher", "tlsCiphersuites", "enabledSSLCipherSuites")
	u.Refuse("dibs pins no RSA key, so use TLS", "serverPubKey", "serverRSAPublicKeyFile", "serverRsaPublicKeyFile")
	hasCA, verificationAsked := u.Query.Has("tls_ca"), asked >= verifyCA
	if storeurl.Switches[strings.ToLower(u.Query.Get("tls"))] {
		asked = verifyIdentity
	}
	config.TLS = u.TakeTLS(asked > plain)
	if config.TLS == nil {
		return
	}
	if verificationAsked && config.TLS.InsecureSkipVerify {
		u.Failf("the URL both asks for a verified server and has skip_verify: keep one")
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
}

func takeStrictness(u *storeurl.URL) (asked strictness) {
	names := []string{"ssl-mode", "ssl_mode", "sslMode", "sslmode"}
	if value := u.Query.Get("tls"); value == "skip-verify" || value == "preferred" {
		names = append(names, "tls")
	}
	for _, name := range names {
		value, _ := u.Take(name)
		mode, known := sslModes[strings.ReplaceAll(strings.ToLower(value), "-", "_")]
		if !known {
			u.Failf("the URL parameter %s must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", name)
		}
		asked = max(asked, mode)
	}
	for name, mode := range tlsSwitches {
		if u.TakeBool(name, false) {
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
		u.Failf("the URL parameter sslaccept must be strict or accept_invalid_certs")
	}
	return max(asked, takeNodeSSL(u), takeJDBCSwitches(u, asked))
}

// takeJDBCSwitches reads the switches that sslMode replaced.
func takeJDBCSwitches(u *storeurl.URL, mode strictness) strictness {
	u.Rename("useSSL", "useSsl")
	verifyGiven := u.Query.Has("verifyServerCertificate")
	use := u.TakeBool("useSSL", verifyGiven)
	verify := u.TakeBool("verifyServerCertificate", true)
	trust := u.TakeBool("trustServerCertificate", false)
	switch {
	case !use:
		return plain
	case verifyGiven && verify:
		return verifyCA
	case mode > plain:
		return mode
	case !verify || trust:
		return required
	}
	return verifyIdentity
}

// takeNodeSSL reads ssl, which is a switch or, for Node's drivers, a JSON object.
func takeNodeSSL(u *storeurl.URL) strictness {
	text := u.TakeString("ssl", "off")
	if !strings.HasPrefix(text, "{") {
		on, isSwitch := storeurl.Switches[strings.ToLower(text)]
		if !isSwitch {
			u.Failf("the URL parameter ssl must be true, false or a JSON object: in place of a profile, name its CA's file with tls_ca")
		}
		if on {
			return verifyIdentity
		}
		return plain
	}
	options := struct{ RejectUnauthorized, VerifyIdentity bool }{RejectUnauthorized: true}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&options) != nil {
		u.Failf("the URL parameter ssl may hold only rejectUnauthorized and verifyIdentity: name files with tls_ca, tls_cert and tls_key")
	}
	if options.RejectUnauthorized || options.VerifyIdentity {
		return verifyIdentity
	}
	return required
}

// takeVersions reports whether a list of TLS versions leaves only 1.3.
func takeVersions(u *storeurl.URL) (only13 bool) {
	for _, name := range []string{"tls-version", "tls_version", "tlsVersions", "enabledTLSProtocols", "enabledSslProtocolSuites"} {
		switch list, present := u.Take(name); {
		case !present || strings.Contains(list, "TLSv1.2"):
		case strings.Contains(list, "TLSv1.3"):
			only13 = true
		default:
			u.Failf("the URL parameter %s must list TLSv1.2 or TLSv1.3", name)
		}
	}
	return only13
}
