package kubelock_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

const allVerbs = "get, create, patch, delete, list, watch"

var accessTests = map[string]func(space){
	"LeadReturnsAMissingPermission": func(s space) {
		ctx, cancel := context.WithTimeout(s.Context(), rig.Timeout)
		defer cancel()
		for missing, verbs := range map[string]string{"patch": "get, create, update", "create": "get, patch"} {
			lacking := s.withRole(allVerbs, verbs)
			s.wantErr(lacking.client().Lead(ctx, "n", nothing), dibs.ErrInvalid, "permission to "+missing+" leases")
			s.wantErr(lacking.client().Ping(ctx), dibs.ErrInvalid, "permission to "+missing+" leases")
			lacking.wantFinding(driver.Failed, "may not "+missing)
		}
		s.must(s.client().Ping(ctx))
		s.wantFinding(driver.OK, "may do all")
	},

	"LeadOutlastsAServerThatHasNotLoadedItsRoles": func(s space) {
		ready := time.Now().Add(time.Second)
		starting := s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
			if time.Now().Before(ready) {
				return &http.Response{StatusCode: http.StatusForbidden, Body: io.NopCloser(strings.NewReader(`{"message":"User \"u\" cannot get resource \"leases\""}`))}, nil
			}
			return send(req)
		})
		s.must(s.clientOn(starting).Lead(s.Context(), "n", nothing))
	},

	"WithoutWatchWaitersPoll": func(s space) {
		s = s.withRole(", watch", "")
		holder := s.acquire(s.client(), "n")
		time.AfterFunc(500*time.Millisecond, func() { _ = holder.Release(s.Context()) })
		s.acquire(s.client(), "n")
		s.wantFinding(driver.Warning, "waiters poll")
	},

	"ARoleThatIsHeldToNamesWorksForThose": func(s space) {
		s = space{s.TB, s.Server.Namespace(s, kuberig.RoleFor(s, "indexer"))}
		locks := s.client()
		s.must(locks.Ping(s.Context()))
		lease := s.acquire(locks, "indexer")
		s.must(lease.Extend(s.Context()))
		s.wantFinding(driver.Warning, "only these Leases: dibs--floor, indexer")
		s.wantErr(locks.Do(s.Context(), "other", nothing), dibs.ErrInvalid, "only these Leases: dibs--floor, indexer")
	},

	"ARoleWithNoCreateWorksOnALeaseThatIsThere": func(s space) {
		s = s.withRole("verbs:", "resourceNames: [dibs--floor, indexer]\n    verbs:")
		s.Must(s, http.MethodPost, s.Leases(""), "metadata: {name: indexer}")
		s.must(s.client().Ping(s.Context()))
		s.acquire(s.client(), "indexer")
		s.wantFinding(driver.Warning, "has to be there already")
	},

	"ANamespaceThatIsBeingDeletedIsNamed": func(s space) {
		s.Must(s, http.MethodDelete, "/api/v1/namespaces/"+s.Namespace.Name, "")
		rig.Eventually(s, "the server refuses new Leases", func() error {
			if _, err := s.Call(http.MethodPost, s.Leases("?dryRun=All"), "metadata: {name: probe}"); err == nil {
				return errors.New("it takes them")
			}
			return nil
		})
		s.wantErr(s.client().Do(s.Context(), "n", nothing), dibs.ErrInvalid, "is being deleted")
		s.wantErr(s.client().Ping(s.Context()), dibs.ErrInvalid, "is being deleted")
		s.wantFinding(driver.Failed, "is being deleted")
	},

	"AMistypedNamespaceIsNotShownAsFree": func(s space) {
		s.Namespace.Name = "typo"
		s.wantErr(errOf(s.client().Inspect(s.Context(), "n")), dibs.ErrInvalid, "check the namespace's name")
		admin := s.configFor(s.AdminToken)
		s.wantErr(errOf(s.clientOn(admin).Inspect(s.Context(), "n")), dibs.ErrInvalid, `"typo" does not exist`)
		var listed error
		for _, listed = range s.clientOn(admin).List(s.Context(), "") {
			break
		}
		s.wantErr(listed, dibs.ErrInvalid, `"typo" does not exist`)
	},
}
