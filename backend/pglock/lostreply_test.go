package pglock

import (
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// testLostRemoval loses the reply to a commit. A resend would find nothing, and say false.
func testLostRemoval(t *testing.T, server *pgrig.Server) {
	for _, construct := range []constructor{onPool, onDB, onWrappedDriver} {
		store, proxy := storesAt(server.URL(), construct)(t), rig.NewProxy(t, server.Addr)
		p := sqltest.Attach(t, store.Backend(t, func(string) string { return proxy.Addr }))
		held := p.Claim("n", driver.Exclusive, true)
		_, err := p.Record(t.Context(), held, []byte{1}, time.Hour)
		sqltest.Must(t, err)
		for name, remove := range map[string]func() (bool, error){
			"Forget": func() (bool, error) { return p.Forget(t.Context(), "n") },
			"Break":  func() (bool, error) { return p.Break(t.Context(), "n", held.ID) },
		} {
			rig.Eventually(t, "the client is connected", func() error { return p.Ping(t.Context()) })
			proxy.LoseReply("COMMIT\x00")
			if removed, err := remove(); !removed && err == nil {
				t.Errorf("%s says false", name)
			}
		}
	}
}
