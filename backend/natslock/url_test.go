package natslock

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

// TestMain keeps a developer's own settings away from the tests' servers.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "NATS_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func file(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type key struct {
	nkeys.KeyPair
	public, seed string
}

func newKey(t *testing.T, kind nkeys.PrefixByte) key {
	pair, err := nkeys.CreatePair(kind)
	must(t, err)
	public, err := pair.PublicKey()
	must(t, err)
	seed, err := pair.Seed()
	must(t, err)
	return key{pair, public, string(seed)}
}

// issue returns a JWT as nsc would.
func (k key) issue(t *testing.T, subject key, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	body := fmt.Sprintf(`{"iss":%q,"sub":%q,"iat":1,"nats":{"version":2,%s}}`, k.public, subject.public, claims)
	text := encode([]byte(`{"typ":"JWT","alg":"ed25519-nkey"}`)) + "." + encode([]byte(body))
	signature, err := k.Sign([]byte(text))
	must(t, err)
	return text + "." + encode(signature)
}

// works takes a lock at url, with the environment's names and values in turn.
func works(t *testing.T, name, url string, environment ...string) {
	t.Run(name, func(t *testing.T) {
		for i := 0; i < len(environment); i += 2 {
			t.Setenv(environment[i], environment[i+1])
		}
		must(t, client(t, url).Do(t.Context(), "n", nothing))
	})
}

func TestTokensAndPasswords(t *testing.T) {
	addr := natsrig.Start(t, "--auth=secret1").Addr
	works(t, "ATokenInTheURL", "nats://secret1@"+addr)
	works(t, "NATS_TOKEN", "nats://"+addr, "NATS_TOKEN", "secret1")
	works(t, "NATS_USERAlone", "nats://"+addr, "NATS_USER", "secret1")
	works(t, "NATS_URL", "nats:///locks", "NATS_URL", "secret1@"+addr)

	addr = natsrig.Start(t, "--user=app", "--pass=se,cr/et").Addr
	works(t, "APasswordInTheURLComesFirst", "nats://app:se,cr%2Fet@"+addr, "NATS_TOKEN", "other", "NATS_CREDS", "missing")
	works(t, "NATS_PASSWORD", "nats://"+addr, "NATS_USER", "app", "NATS_PASSWORD", "se,cr/et")
	text, err := json.Marshal(map[string]string{"url": "nats://" + addr, "user": "app", "password": "se,cr/et"})
	must(t, err)
	saved := file(t, "nats/context/prod.json", string(text))
	works(t, "NATS_CONTEXT", "nats://", "NATS_CONTEXT", "prod", "XDG_CONFIG_HOME", filepath.Join(saved, "../../.."))
}

func TestSeveralServers(t *testing.T) {
	down := natsrig.Start(t)
	down.Kill()
	up := natsrig.Start(t, "--auth=secret1").Addr
	works(t, "AsURLs", "nats://secret1@"+down.Addr+", nats://secret1@"+up+"/locks")
	works(t, "AsHosts", "nats://secret1@"+down.Addr+","+up+"/locks")
}

func TestNKeys(t *testing.T) {
	user := newKey(t, nkeys.PrefixByteUser)
	url := natsrig.Start(t, natsrig.Config(t, fmt.Sprintf("authorization { users: [{nkey: %s}] }", user.public))).URL()
	seed := file(t, "user.nk", user.seed)
	works(t, "InTheURL", url+"?nkey="+seed)
	works(t, "NATS_NKEY", url, "NATS_NKEY", seed)
}

func TestCredentialsFiles(t *testing.T) {
	operator, user := newKey(t, nkeys.PrefixByteOperator), newKey(t, nkeys.PrefixByteUser)
	system, account := newKey(t, nkeys.PrefixByteAccount), newKey(t, nkeys.PrefixByteAccount)
	const unlimited = `"subs":-1,"data":-1,"payload":-1`
	url := natsrig.Start(t, natsrig.Config(t, fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%[2]s: %[3]q, %s: %q}",
		operator.issue(t, operator, `"type":"operator"`),
		system.public, operator.issue(t, system, `"type":"account"`),
		account.public, operator.issue(t, account, `"type":"account","limits":{"conn":-1,"disk_storage":-1,"mem_storage":0,"streams":-1,"consumer":-1,`+unlimited+`}`),
	))).URL()
	jwt := account.issue(t, user, `"type":"user",`+unlimited)
	creds := file(t, "user.creds", "-----BEGIN NATS USER JWT-----\n"+jwt+"\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n"+user.seed+"\n------END USER NKEY SEED------\n")
	works(t, "InTheURL", url+"/locks?creds="+creds)
	works(t, "NATS_CREDS", url, "NATS_CREDS", creds)
	works(t, "NATS_JWT", url, "NATS_JWT", jwt, "NATS_SEED", file(t, "user.nk", user.seed))
}

func TestTLSAndWebSockets(t *testing.T) {
	cert, certKey := rig.Certificate(t, t.TempDir())
	ws := rig.Addr(rig.FreePort(t))
	addr := natsrig.Start(t, "--tlsverify", "--tlscert="+cert, "--tlskey="+certKey, "--tlscacert="+cert,
		natsrig.Config(t, fmt.Sprintf("websocket { listen: %q, no_tls: true }", ws))).Addr
	works(t, "InTheURL", "tls://"+addr+"?tlsca="+cert+"&tlscert="+cert+"&tlskey="+certKey)
	works(t, "NATS_CA", "nats://"+addr, "NATS_CA", cert, "NATS_CERT", cert, "NATS_KEY", certKey)
	works(t, "WebSocket", "ws://"+ws+"/locks")
	_, err := dibs.Open(t.Context(), "tls://"+addr)
	wantErr(t, err, dibs.ErrUnavailable, "certificate")
}

func TestABadURLIsRefusedByName(t *testing.T) {
	t.Parallel()
	addr := natsrig.Start(t, "--user=app", "--pass=secret1").Addr
	good := "nats://app:secret1@" + addr
	for url, saying := range map[string]string{
		"nats://":                                "host:port",
		"nats://app:secret/1@" + addr:            "percent-encoded",
		"nats://app:1?secret=1@" + addr:          "percent-encoded",
		"nats://app:secret#1@" + addr:            "percent-encoded",
		good + ",":                               "host:port",
		good + "/a.b":                            "bucket's name",
		good + "/a," + good + "/b":               "different buckets",
		good + "?cred=x":                         `"cred"`,
		good + "?recovery=15":                    "recovery must be a duration",
		good + "?recovery=1ms":                   "recovery is 1ms",
		good + "?tlsfirst=perhaps":               "tlsfirst",
		good + "?tlscert=x":                      "tlskey",
		good + "?tlsca=missing":                  "CA file",
		"nats://" + addr + "?creds=secret":       "credentials file",
		"nats://" + addr + "?nkey=" + os.DevNull: "seed",
	} {
		_, err := dibs.Open(t.Context(), url)
		wantErr(t, err, dibs.ErrInvalid, saying)
	}
	_, err := dibs.Open(t.Context(), "nats://app:secret,2@"+addr)
	wantErr(t, err, dibs.ErrUnavailable, "Authorization")
}
