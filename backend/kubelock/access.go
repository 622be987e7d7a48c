package kubelock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

var errNoNamespace = errors.New("does not exist")

// denial is a missing permission.
type denial struct {
	*statusError
	verb, namespace string
	names           []string // of the Leases for which the user has it
}

func (d *denial) Error() string {
	hint := "check the namespace's name and the user's Role"
	if len(d.names) > 0 {
		hint = "this user has it for only these Leases: " + strings.Join(d.names, ", ")
	}
	return fmt.Sprintf("dibs needs the permission to %s leases.coordination.k8s.io in the namespace %q (%s): %v", d.verb, d.namespace, hint, d.statusError)
}

func (d *denial) Is(target error) bool { return target == driver.ErrOtherNamesOnly && len(d.names) > 0 }

func isDenial(err error) bool {
	_, is := errors.AsType[*denial](err)
	return is
}

// explainStatus names the cause, if that is the namespace or the user. A quota and an
// admission rule also answer "forbidden", and speak for themselves.
func (a *api) explainStatus(r request, refused *statusError) error {
	switch {
	case refused.Code == http.StatusUnauthorized:
		return fmt.Errorf("the credentials are wrong or have expired: %w", refused)
	case refused.Code == http.StatusNotFound && refused.Details.Kind == "namespaces":
		return driver.Invalidf("the namespace %q %w", a.namespace, errNoNamespace)
	case slices.Contains(refused.Details.Causes, cause{"NamespaceTerminating"}):
		return driver.Invalidf("the namespace %q is being deleted, and its locks, tickets and Once records with it", a.namespace)
	case refused.Code == http.StatusForbidden && strings.Contains(refused.Message, fmt.Sprintf(`cannot %s resource "leases"`, r.verb)):
		return &denial{statusError: refused, verb: r.verb, namespace: a.namespace}
	}
	return refused
}

// isReady is false for a server that has just started, which denies everything until it has read the Roles.
func (a *api) isReady(ctx context.Context) bool {
	body, err := a.send(ctx, request{verb: "get", path: "/readyz"})
	return err == nil && body.Close() == nil
}

// namesFor returns the Leases for which a Role's resourceNames allow a verb.
func (a *api) namesFor(ctx context.Context, verb string) (names []string) {
	if verb != "get" && verb != "patch" && verb != "delete" { // requests with other verbs name no Lease
		return nil
	}
	type rule struct{ Verbs, APIGroups, Resources, ResourceNames []string }
	review, _ := call[struct {
		Status struct{ ResourceRules []rule }
	}](ctx, a, request{
		verb: "create", path: "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", body: fmt.Appendf(nil, `{"spec":{"namespace":%q}}`, a.namespace),
	})
	covers := func(list []string, word string) bool {
		return slices.Contains(list, word) || slices.Contains(list, "*")
	}
	for _, r := range review.Status.ResourceRules {
		if covers(r.Verbs, verb) && covers(r.APIGroups, "coordination.k8s.io") && covers(r.Resources, "leases") {
			names = append(names, r.ResourceNames...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// dryRun makes a dry run of a create or a patch.
func (a *api) dryRun(ctx context.Context, verb string) error {
	r := request{verb: verb, path: a.leasePath("?dryRun=All"), body: fmt.Appendf(nil, `{"metadata":{"name":%q}}`, floorKey)}
	if verb == "patch" {
		r.path = a.leasePath("/" + floorKey + "?dryRun=All")
	}
	_, err := call[struct{}](ctx, a, r)
	if hasCode(err, http.StatusConflict) || isAbsent(err) {
		return nil
	}
	return err
}

// dryRunWrites tries the writes that a lock needs. It passes a user who may use only certain
// Leases, since those may have been made in advance.
func (a *api) dryRunWrites(ctx context.Context) error {
	err := a.dryRun(ctx, "create")
	if err == nil {
		err = a.dryRun(ctx, "patch")
	}
	if isDenial(err) && len(a.namesFor(ctx, "patch")) > 0 {
		return nil
	}
	return err
}

// checkNamespace follows a read that found nothing, as every read does in a namespace that does
// not exist. It asks in two ways, since few users are allowed both.
func (a *api) checkNamespace(ctx context.Context) error {
	if a.namespaceSeen.Load() {
		return nil
	}
	_, err := call[struct{}](ctx, a, request{verb: "get", path: "/api/v1/namespaces/" + a.namespace})
	if hasCode(err, http.StatusForbidden) {
		err = a.dryRun(ctx, "create")
	}
	if errors.Is(err, errNoNamespace) {
		return err
	}
	a.namespaceSeen.Store(ctx.Err() == nil)
	return nil
}
