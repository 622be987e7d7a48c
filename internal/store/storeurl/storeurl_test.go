package storeurl

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/driver"
)

func TestHostsGetTheDefaultPort(t *testing.T) {
	for authority, want := range map[string][]string{
		"":                         nil,
		":7":                       {"localhost:7"},
		"a,b:7, c_1.example":       {"a:1", "b:7", "c_1.example:1"},
		"[::1],[::2]:7,::3":        {"[::1]:1", "[::2]:7", "[::3]:1"},
		"[fe80::1%25eth0]:7":       {"[fe80::1%eth0]:7"},
		"user:p@ss:word@127.0.0.1": {"127.0.0.1:1"},
	} {
		if u, err := Parse("s://"+authority+"/path?a=b@c", 1); err != nil || !slices.Equal(u.Hosts, want) || u.Path != "/path" {
			t.Errorf("%q gives %+v, %v", authority, u, err)
		}
	}
}

func TestMalformedURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, raw := range []string{
		"s://u:hunter2", "s://u:hunter2/x@h", "s://u:1/hunter2@h", "s://u:1?hunter2@h", "s://u:x#hunter2@h", "s://u:hunter2%@h",
		"s://u:x@y/hunter2@h", "s://u:hunter2@h:0", "s://u:hunter2@h:65536", "s://u:hunter2@a,,b", "s://h?password=hunter2%", "u:hunter2@h",
		"s://h?tls=on?password=hunter2", "s://h?password:hunter2", "s://u:4711?hunter2=x@h",
	} {
		if _, err := Parse(raw, 1); !errors.Is(err, driver.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", raw, err)
		}
	}
}

func TestParametersAreCheckedByName(t *testing.T) {
	for query, cause := range map[string]string{
		"prefx=a": `"prefx"`, "tls=maybe": "tls must be on or off", "tls=off&skip_verify=1": "tls=off", "tls_ca=/no/such/file": "tls_ca", "tls_cert=x": "tls_key",
	} {
		u, err := Parse("s://h?"+query, 1)
		if err == nil {
			u.TakeTLS(false)
			err = u.RefuseRest()
		}
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v", query, err)
		}
	}
}

func FuzzEscapedCredentialsSurvive(f *testing.F) {
	f.Add("user", "p@ss/w?rd#%+ :,", "a/b@c")
	f.Add("", "密码", "")
	f.Fuzz(func(t *testing.T, user, password, path string) {
		raw := "s://" + url.UserPassword(user, password).String() + "@a,b/" + strings.ReplaceAll(url.PathEscape(path), "@", "%40")
		if u, err := Parse(raw, 1); err != nil || u.User != user || u.Password != password || u.Path != "/"+path {
			t.Fatalf("%q gives %+v, %v", raw, u, err)
		}
	})
}

func FuzzParseNeverRepeatsItsInput(f *testing.F) {
	f.Add("u:", "@h/0?a=b")
	f.Add("[::1", "]:")
	f.Fuzz(func(t *testing.T, before, after string) {
		if _, err := Parse("s://"+before+"hunter2"+after, 1); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Fatal(err)
		}
	})
}
