package etcdlock

import (
	"bytes"
	"testing"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/urlfuzz"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func FuzzURL(f *testing.F) {
	urlfuzz.Run(f, "etcd", "tls=on&connect_timeout=5", func(url string) error {
		_, err := parseURL(url)
		return err
	})
}

func FuzzAnyKeyIsAClaimOrAnExclusiveContender(f *testing.F) {
	f.Add("dibs1-p3-0123456789abcdef0123456789abcdef", []byte(`{"until":1,"since":2,"host":"h"}`))
	f.Add("dibs1-x-0123456789abcdef0123456789abcdef", []byte(`{"via":"ffffffffffffffffffffffffffffffff","until":1,"token":65}`))
	f.Add("694d7", []byte("{\"format\":1,\"claim\":\"a\"}\nvalue"))
	f.Fuzz(func(t *testing.T, leaf string, value []byte) {
		kv := &mvccpb.KeyValue{Key: []byte("n/" + leaf), Value: value, CreateRevision: 1}
		e := layout("").queue([]*mvccpb.KeyValue{kv}).holders()[0].entry(true)
		if e.Foreign && (e.Mode != driver.Exclusive || e.Token != 0) || !e.Foreign && !driver.ValidID(e.ID) {
			t.Errorf("%q gives %+v", leaf, e)
		}
		if _, result, err := parseRecord(kv); err == nil && !bytes.HasSuffix(value, result) {
			t.Errorf("%q gives the result %q", value, result)
		}
	})
}
