package kubelock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	pageSize = 200

	// watchLife bounds how long a silent connection is trusted.
	watchLife = 5 * time.Minute
)

// leases is the casstore.Values and casstore.Watcher. It lists and watches only
// what dibs has marked.
type leases struct{ *api }

// Get names no resourceVersion, so the server reads from a quorum.
func (l leases) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	found, err := call[lease](ctx, l.api, request{verb: "get", path: l.leasePath("/" + key)})
	if isAbsent(err) {
		return nil, "", l.checkNamespace(ctx)
	} else if err != nil {
		return nil, "", err
	}
	if found.Metadata.Name != key || found.Metadata.ResourceVersion == "" {
		return nil, "", fmt.Errorf("the reply is not the Lease %q: check the server's address", key)
	}
	l.namespaceSeen.Store(true)
	value, err = found.value(key)
	return value, found.version(), err
}

// isAbsent reports whether the API server says that a Lease does not exist. A proxy's 404 does not
// count.
func isAbsent(err error) bool {
	return hasCode(err, http.StatusNotFound) && strings.Contains(err.Error(), "leases.coordination.k8s.io")
}

// Swap patches, which keeps what others have put on a Lease. An update would also
// bring a deleted one back.
func (l leases) Swap(ctx context.Context, key, version string, value []byte) (next string, swapped bool, err error) {
	var change lease
	label, at := parseVersion(version)
	r := request{verb: "patch", path: l.leasePath("/" + key)}
	change.Metadata.identity = at
	switch {
	case value == nil && version == "":
		return "", false, nil
	case value == nil && label == made:
		r.verb = "delete"
		r.body, err = json.Marshal(map[string]identity{"preconditions": at})
	case value == nil:
		change.Metadata.Labels, change.Metadata.Annotations, change.Spec = map[string]*string{dibsKey: nil}, map[string]*string{dibsKey: nil}, new(spec)
	case version == "":
		r = request{verb: "create", path: l.leasePath("")}
		change.APIVersion, change.Kind, change.Metadata.Name = "coordination.k8s.io/v1", "Lease", key
		fallthrough
	default:
		err = change.setValue(key, label, value)
	}
	if err == nil && r.body == nil {
		r.body, err = json.Marshal(change)
	}
	if err != nil {
		return "", false, err
	}
	written, err := call[lease](ctx, l.api, r)
	conflict := hasCode(err, http.StatusConflict)
	otherUID := hasCode(err, http.StatusUnprocessableEntity) && strings.Contains(err.Error(), "metadata.uid")
	switch refused, _ := errors.AsType[*statusError](err); {
	case r.verb == "create" && conflict && refused.Reason != "AlreadyExists": // a quota's counter can conflict too
		return "", false, err
	case conflict || otherUID || isAbsent(err):
		return "", false, nil
	case err == nil && r.verb != "delete" && !written.shows(&change):
		return "", false, fmt.Errorf("the reply does not show the change to the Lease %q: check the proxies and admission webhooks on its way", key)
	}
	return written.version(), err == nil, err
}

type leaseList struct {
	Metadata struct{ ResourceVersion, Continue string }
	Items    []named
}

type named struct{ Metadata struct{ Name string } }

func (l leases) list(ctx context.Context, limit int, from string) (leaseList, error) {
	query := url.Values{"labelSelector": {dibsKey}, "limit": {strconv.Itoa(limit)}, "continue": {from}}
	return call[leaseList](ctx, l.api, request{verb: "list", path: l.leasePath("?" + query.Encode())})
}

func (l leases) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for from := ""; ; {
			page, err := l.list(ctx, pageSize, from)
			if err == nil && len(page.Items) == 0 {
				err = l.checkNamespace(ctx)
			}
			if err != nil {
				yield("", err)
				return
			}
			for _, item := range page.Items {
				if strings.HasPrefix(item.Metadata.Name, prefix) && !yield(item.Metadata.Name, nil) {
					return
				}
			}
			from = page.Metadata.Continue
			if from == "" {
				return
			}
		}
	}
}

// Watch begins at the present, or the server would first send all that there is.
func (l leases) Watch(ctx context.Context, _ string, changed func(key string)) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife)
	defer cancel()
	now, err := l.list(ctx, 1, "")
	if err != nil {
		return err
	}
	query := url.Values{"labelSelector": {dibsKey}, "watch": {"true"}, "resourceVersion": {now.Metadata.ResourceVersion}}
	body, err := l.open(ctx, request{verb: "watch", path: l.leasePath("?" + query.Encode())})
	if err != nil {
		return err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object named
		}
		if err := events.Decode(&event); err != nil {
			return fmt.Errorf("the watch has ended: %w", err)
		} else if event.Type == "ERROR" {
			return errors.New("the server has ended the watch")
		}
		changed(event.Object.Metadata.Name)
	}
}
