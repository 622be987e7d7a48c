package natslock

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// settings are those of the nats command, under their names in its context files.
type settings struct {
	URL string `json:"url"`
	identity
	Cert        string `json:"cert"`
	Key         string `json:"key"`
	CA          string `json:"ca"`
	TLSFirst    bool   `json:"tls_first"`
	InboxPrefix string `json:"inbox_prefix"`
}

// identity is taken whole from one source, so that two ways of signing in are never mixed.
type identity struct {
	User     string `json:"user"`
	Password string `json:"password"`
	Token    string `json:"token"`
	Creds    string `json:"creds"`
	NKey     string `json:"nkey"`
	JWT      string `json:"user_jwt"`
	Seed     string `json:"user_seed"`
}

func (s settings) or(other settings) settings {
	return settings{
		URL: cmp.Or(s.URL, other.URL), identity: cmp.Or(s.identity, other.identity),
		Cert: cmp.Or(s.Cert, other.Cert), Key: cmp.Or(s.Key, other.Key), CA: cmp.Or(s.CA, other.CA),
		TLSFirst: s.TLSFirst || other.TLSFirst, InboxPrefix: cmp.Or(s.InboxPrefix, other.InboxPrefix),
	}
}

var parameterName = regexp.MustCompile(`^[\w-]+$`)

// settingsIn reads a URL's parameters, which are named after the nats command's flags.
func settingsIn(text string) (s settings, _ error) {
	query, err := url.ParseQuery(text)
	if err != nil {
		return s, errMalformed
	}
	tlsFirst, recovery := "false", "" // caslock reads the second
	fields := map[string]*string{
		"creds": &s.Creds, "nkey": &s.NKey, "tlscert": &s.Cert, "tlskey": &s.Key, "tlsca": &s.CA,
		"tlsfirst": &tlsFirst, "inbox-prefix": &s.InboxPrefix, "recovery": &recovery,
	}
	for name, values := range query {
		if !parameterName.MatchString(name) {
			return s, errMalformed
		} else if fields[name] == nil {
			return s, invalid("unknown URL parameter %q (known here: %s)", name, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		*fields[name] = values[len(values)-1]
	}
	if s.TLSFirst, err = strconv.ParseBool(tlsFirst); err != nil {
		return s, invalid("the URL parameter tlsfirst must be true or false")
	}
	return s, nil
}

func settingsInEnvironment() settings {
	get := func(name string) string { return os.Getenv("NATS_" + name) }
	return settings{URL: get("URL"), Cert: get("CERT"), Key: get("KEY"), CA: get("CA"), identity: identity{
		User: get("USER"), Password: get("PASSWORD"), Token: get("TOKEN"), Creds: get("CREDS"), NKey: get("NKEY"), JWT: get("JWT"), Seed: get("SEED"),
	}}
}

// settingsOfContext reads what `nats context add` has saved under a name, or a file like it.
func settingsOfContext(name string) (s settings, _ error) {
	if name == "" {
		return s, nil
	}
	path := name
	if filepath.Ext(name) != ".json" {
		path = filepath.Join(expand(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), "~/.config")), "nats", "context", name+".json")
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return s, invalid("NATS_CONTEXT: %w", err)
	}
	var elsewhere struct {
		Domain string `json:"jetstream_domain"`
		Prefix string `json:"jetstream_api_prefix"`
	}
	if json.Unmarshal(text, &s) != nil || json.Unmarshal(text, &elsewhere) != nil {
		return s, invalid("NATS_CONTEXT: %s is not a context of the nats command", path)
	}
	if elsewhere.Domain+elsewhere.Prefix != "" {
		return s, invalid("NATS_CONTEXT: %s names a JetStream domain or API prefix, which dibs cannot use: connect to the servers that have the bucket", path)
	}
	return s, nil
}

func expand(path string) string {
	home, err := os.UserHomeDir()
	if rest, found := strings.CutPrefix(path, "~/"); found && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}

// apply reads each file once, so that a bad one is refused at once and by name.
func (s settings) apply(o *nats.Options) error {
	if (s.Cert == "") != (s.Key == "") {
		return invalid("a client certificate needs both tlscert and tlskey, or NATS_CERT and NATS_KEY")
	}
	o.User, o.Password, o.Token, o.TLSHandshakeFirst = s.User, s.Password, s.Token, s.TLSFirst
	if s.User != "" && s.Password == "" {
		o.User, o.Token = "", s.User
	}
	for _, setting := range []struct {
		name, value string
		option      nats.Option
	}{
		{"the CA file", s.CA, nats.RootCAs(expand(s.CA))},
		{"the client certificate", s.Cert, nats.ClientCert(expand(s.Cert), expand(s.Key))},
		{"the inbox prefix", s.InboxPrefix, nats.CustomInboxPrefix(s.InboxPrefix)},
		{"the credentials", s.Creds + s.JWT + s.NKey, s.signIn},
	} {
		if setting.value == "" {
			continue
		}
		if err := setting.option(o); err != nil {
			return invalid("%s: %w", setting.name, err)
		}
	}
	return nil
}

// signIn drops the library's errors, which quote a path: that may be a secret in the wrong variable.
func (i identity) signIn(o *nats.Options) error {
	var option nats.Option
	var err error
	want := "creds or NATS_CREDS must be the path of a readable credentials file"
	switch {
	case i.Creds != "":
		option = nats.UserCredentials(expand(i.Creds))
	case i.JWT != "":
		want = "NATS_JWT and NATS_SEED must be a user's JWT and seed, or the paths of files with them"
		option = nats.UserJWTAndSeed(textOrFile(i.JWT), textOrFile(i.Seed))
	default:
		want = "nkey or NATS_NKEY must be the path of a readable file with a user's seed"
		option, err = nats.NkeyOptionFromSeed(expand(i.NKey))
	}
	if err == nil {
		err = option(o)
	}
	if err == nil {
		_, err = o.SignatureCB([]byte("test"))
	}
	if err != nil {
		return errors.New(want)
	}
	return nil
}

func textOrFile(value string) string {
	if text, err := os.ReadFile(expand(value)); err == nil {
		return strings.TrimSpace(string(text))
	}
	return value
}
