package kubelock

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// Locking needs requiredVerbs. effectWithout says what happens without each of the other verbs.
var (
	requiredVerbs = []string{"get", "create", "patch"}
	effectWithout = map[string]string{"delete": "idle Leases and expired Once records pile up", "list": "dibs ls fails, and what crashed clients left stays", "watch": "waiters poll"}
)

func (a *api) diagnose(ctx context.Context) []driver.Finding {
	findings := []driver.Finding{a.checkPermissions(ctx).Named("permissions")}
	if err := a.dryRun(ctx, "create"); driver.Refused(err) && !isDenial(err) {
		findings = append(findings, driver.Finding{Check: "new Leases", Verdict: driver.Failed, Detail: strings.TrimPrefix(err.Error(), driver.ErrInvalid.Error()+": ")})
	}
	return findings
}

func (a *api) checkPermissions(ctx context.Context) driver.Finding {
	finding := driver.Finding{Verdict: driver.Warning, Cure: "bind the Role of docs/backends/kubernetes.md to it"}
	var missing, effects, names []string
	for _, verb := range append(slices.Clone(requiredVerbs), "delete", "list", "watch") {
		allowed, err := a.may(ctx, verb)
		if err != nil {
			return driver.CannotRead("this user's permissions", err)
		}
		if allowed {
			continue
		}
		some := a.namesFor(ctx, verb)
		if len(some) == 0 {
			missing = append(missing, verb)
		} else if verb != "delete" {
			names = some
		}
	}
	for _, verb := range missing {
		switch {
		case verb == "create" && len(names) > 0:
			effects = append(effects, "a lock's Lease has to be there already")
		case slices.Contains(requiredVerbs, verb):
			finding.Verdict = driver.Failed
		default:
			effects = append(effects, effectWithout[verb])
		}
	}
	var details []string
	if len(names) > 0 {
		details = append(details, "this user may use only these Leases: "+strings.Join(names, ", "), "Once and other locks are refused")
	}
	if len(missing) > 0 {
		details = append(details, fmt.Sprintf("this user may not %s Leases in %q", strings.Join(missing, ", "), a.namespace))
	}
	if len(details) == 0 {
		return driver.Passf("this user may do all that dibs does with Leases in %q", a.namespace)
	}
	finding.Detail = strings.Join(append(details, effects...), "; ")
	return finding
}

// may asks whether the user has a verb for all Leases of the namespace.
func (a *api) may(ctx context.Context, verb string) (bool, error) {
	review, err := call[struct{ Status struct{ Allowed bool } }](ctx, a, request{
		verb: "create", path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		body: fmt.Appendf(nil, `{"spec":{"resourceAttributes":{"namespace":%q,"verb":%q,"group":"coordination.k8s.io","resource":"leases"}}}`, a.namespace, verb),
	})
	return review.Status.Allowed, err
}
