package redislock_test

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func wantSameLocks(t *testing.T, ours string, others ...string) {
	t.Helper()
	openSession(t, ours).hold("n", lasting)
	for _, url := range others {
		locks, err := dibs.Open(t.Context(), url)
		if err == nil {
			err = errors.Join(session{locks, t}.try("n"), locks.Close())
		}
		if !errors.Is(err, dibs.ErrBusy) {
			t.Errorf("%s gives %v", url, err)
		}
	}
}

func TestOtherClientsURLsReachTheSameLocks(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(rig.Dir(t), "redis.sock")
	server := redisrig.Start(t, "--requirepass", "secret", "--unixsocket", socket)
	at := "://:secret@" + server.Addr
	wantSameLocks(t, "redis"+at+"/3",
		"valkey"+at+"/3",
		"redis"+at+"/3?family=6&connectTimeout=20000&maxRetriesPerRequest=null&enableReadyCheck=false&connectionName=web",
		"redis"+at+"?db=3&socket_timeout=0.5&socket_connect_timeout=7.5&health_check_interval=30&decode_responses=True&ssl=False",
		"redis"+at+"?database=3&timeout=10s&clientName=web&protocol=resp2",
		"redis"+at+"/3?read_timeout=1ns&dial_timeout=-1",
		"redis://"+server.Addr+"/3?username=default&password=secret",
		"unix://"+socket+"?db=3&password=secret",
		"redis+socket://:secret@"+socket+"?virtual_host=3",
		"redis-socket://:secret@"+socket+"?database=3",
	)
	wantSameLocks(t, "redis"+at+"?prefix=app:lock:", "redis"+at+"?keyPrefix=app:")
}

func TestOtherClientsURLsReachTheSameTopology(t *testing.T) {
	t.Parallel()
	options := redisrig.Options{FailAfter: time.Minute, Password: "data", SentinelPassword: "watch"}
	set, cluster := redisrig.StartSentinel(t, options), redisrig.StartCluster(t, options)
	first, second := set.Addrs()[0], set.Addrs()[1]
	wantSameLocks(t, strings.Replace(set.URL(), "/main", "/main/2", 1),
		"redis://:watch@"+first+"/2?master_name=main&password=data&route_randomly=true&addr="+second,
		"redis://:data@"+first+"/2?master_set=main&sentinel_password=watch",
		"redis-sentinel://:data@"+first+","+second+"/2?sentinelMasterId=main&sentinel_password=watch",
		"valkey+sentinel://:data@"+first+"/main/2?sentinel_password=watch",
	)
	wantSameLocks(t, cluster.URL(),
		"redis://:data@"+cluster.Addrs()[0]+"?max_redirects=3&read_only=true&addr="+cluster.Addrs()[1],
		"valkey+cluster://:data@"+cluster.Addrs()[0],
	)
}

func TestTLSIsAsStrictAsTheURLAsks(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, redisrig.Options{FailAfter: time.Minute, TLS: true, NameOnly: true})
	server, ca := set.Servers[0], set.CA()
	otherCA, _ := rig.Certificate(t, rig.Dir(t))
	byAddress, byName := "rediss://"+server.Addr, "://localhost:"+strconv.Itoa(server.Port)
	wantSameLocks(t, "rediss"+byName+"?tls_ca="+ca,
		byAddress+"?ssl_cert_reqs=CERT_NONE",
		byAddress+"?ssl_cert_reqs=none&ssl_check_hostname=false",
		byAddress+"?verifyPeer=NONE",
		byAddress+"?ssl_check_hostname=False&ssl_ca_certs="+ca,
		byAddress+"?verifyPeer=CA&tls_ca="+ca,
		"valkeys"+byName+"?ssl_cert_reqs=required&ssl_min_version=772&ssl_validate_ocsp=False&ssl_ca_certs="+ca,
		"redis"+byName+"?ssl=true&ssl_ca_certs="+ca,
	)
	for url, cause := range map[string]string{
		byAddress + "?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs=" + ca:   "tls_server_name=NAME",
		byAddress + "?ssl_check_hostname=false&ssl_ca_certs=" + otherCA: "tls_ca=FILE",
		"rediss" + byName + "?tls_ca=" + otherCA:                        "tls_ca=FILE",
		"redis://" + server.Addr:                                        "write rediss://",
		"redis+cluster://" + server.Addr:                                "write rediss+cluster://",
		"redis+sentinel://" + set.Addrs()[0] + "/main":                  "write rediss+sentinel://",
		"rediss://" + redisrig.Start(t).Addr:                            "write redis://",
	} {
		_, err := dibs.Open(t.Context(), url)
		wantErr(t, err, dibs.ErrUnavailable, cause)
	}
}

func TestAParameterThatCannotBeHonouredIsRefusedByName(t *testing.T) {
	t.Parallel()
	addr := rig.Addr(rig.FreePort(t))
	for query, cause := range map[string]string{
		"famly=6":                              "famly",
		"ssl_cert_reqs=CERT_NOPE":              "ssl_cert_reqs",
		"ssl_cert_reqs=required&skip_verify=1": "both to verify",
		"ssl=false":                            "tls=off",
		"ssl_validate_ocsp=True":               "ssl_validate_ocsp",
		"ssl_ca_path=/etc/ssl":                 "tls_ca",
		"ssl_password=hunter2":                 "ssl_password",
		"ssl_min_version=TLSv9":                "ssl_min_version",
		"db=1&database=2":                      "database",
		"password=hunter3":                     "keep one",
		"dial_timeout=soon":                    "dial_timeout",
	} {
		_, err := dibs.Open(t.Context(), "rediss://:hunter2@"+addr+"?"+query)
		wantErr(t, err, dibs.ErrInvalid, cause)
		if strings.Contains(err.Error(), "hunter") {
			t.Errorf("a password shows in %v", err)
		}
	}
}

func TestConnectingTakesAsLongAsTheURLAllows(t *testing.T) {
	t.Parallel()
	server, set, cluster := redisrig.Start(t), redisrig.StartSentinel(t, steady), redisrig.StartCluster(t, steady)
	var proxies []*rig.Proxy
	silent := func(addr string) string {
		proxy := rig.NewProxy(t, addr)
		proxy.BlackHole()
		proxies = append(proxies, proxy)
		return proxy.Addr
	}
	urls := []string{"redis://" + silent(server.Addr), "redis+sentinel://" + silent(set.Addrs()[0]) + "/main", "redis+cluster://" + silent(cluster.Addrs()[0])}
	opened := make(chan error, len(urls))
	for _, url := range urls {
		go func() {
			locks, err := dibs.Open(t.Context(), url+"?dial_timeout=1m")
			if err == nil {
				err = errors.Join(session{locks, t}.try("n"), locks.Close())
			}
			opened <- err
		}()
	}
	_, err := dibs.Open(t.Context(), urls[0])
	wantErr(t, err, dibs.ErrUnavailable, "")
	time.Sleep(driver.CallTimeout / 2)
	for _, proxy := range proxies {
		proxy.Heal()
	}
	for range urls {
		must(t, <-opened)
	}
}
