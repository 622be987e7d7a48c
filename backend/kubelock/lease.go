package kubelock

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/casstore"
)

const (
	// dibsKey is the key of dibs's annotation, which has the value, and of its label.
	dibsKey = "dibs"

	// The label says whether dibs may delete the Lease.
	made    = "made"
	adopted = "adopted"

	// usualDuration is client-go's default lease duration in seconds, for a holder that states none.
	usualDuration = 15

	microTime = "2006-01-02T15:04:05.000000Z"
)

// lease is what dibs reads and writes of a Lease. In a patch, a null removes its field.
type lease struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Metadata   struct {
		Name string `json:"name,omitempty"`
		identity
		Labels      map[string]*string `json:"labels"`
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec *spec `json:"spec,omitempty"`
}

type identity struct {
	UID             string `json:"uid,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

type spec struct {
	HolderIdentity       *string `json:"holderIdentity"`
	LeaseDurationSeconds int64   `json:"leaseDurationSeconds,omitempty"`
	AcquireTime          string  `json:"acquireTime,omitempty"`
	RenewTime            string  `json:"renewTime,omitempty"`
}

func deref(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// version is the Lease's version for casstore. It has the UID, since a Lease can be deleted and
// restored, and the label, which says whether Swap may delete it.
func (l *lease) version() string {
	m := l.Metadata
	return cmp.Or(deref(m.Labels[dibsKey]), adopted) + "/" + m.UID + "/" + m.ResourceVersion
}

// shows reports whether a reply is the outcome of a change. A lock's value has a nonce.
func (l *lease) shows(change *lease) bool {
	return l.Metadata.ResourceVersion != "" && deref(l.Metadata.Annotations[dibsKey]) == deref(change.Metadata.Annotations[dibsKey])
}

func parseVersion(version string) (label string, at identity) {
	label, rest, _ := strings.Cut(version, "/")
	at.UID, at.ResourceVersion, _ = strings.Cut(rest, "/")
	return cmp.Or(label, made), at
}

// value returns what is stored at a key. Other programs write only the spec, so a holder
// that it names overrules the annotation. An empty one frees only another program's hold:
// client-go clears the spec when it steps down, whoever holds the lock by then.
func (l *lease) value(key string) ([]byte, error) {
	stored := deref(l.Metadata.Annotations[dibsKey])
	if !keys.IsLock(key) {
		value, err := base64.StdEncoding.DecodeString(stored)
		if err != nil {
			return nil, driver.Invalidf("the Lease %q was not written by dibs: delete it", key)
		}
		return value, nil
	}
	lock := casstore.Lock{Name: key}
	if stored != "" {
		var err error
		if lock, err = casstore.Decode(key, []byte(stored)); err != nil {
			return nil, err
		}
	}
	s := *cmp.Or(l.Spec, &spec{})
	switch holder := deref(s.HolderIdentity); holder {
	case holderOf(lock), "":
		lock.Foreign = nil
	default:
		seen := casstore.Foreign{
			Holder: strings.ToValidUTF8(holder[:min(len(holder), driver.MaxLabel)], ""), Seen: s.RenewTime,
			For: cmp.Or(s.LeaseDurationSeconds, usualDuration) * time.Second.Microseconds(),
		}
		if before := lock.Foreign; before != nil && before.Holder == seen.Holder && before.Seen == seen.Seen && before.For == seen.For {
			seen = *before
		}
		lock.Holders, lock.Foreign = nil, &seen
	}
	return lock.Encode(), nil
}

func holderOf(lock casstore.Lock) string {
	if len(lock.Holders) == 0 {
		return ""
	}
	first := lock.Holders[0]
	holder := fmt.Sprintf("%s:%d dibs:%s", first.Host, first.PID, first.ID)
	if others := len(lock.Holders) - 1; others > 0 {
		holder += fmt.Sprintf(" and %d more", others)
	}
	return holder
}

// setValue fills in a Lease, or a patch of one.
func (l *lease) setValue(key, label string, value []byte) error {
	stored := string(value)
	l.Metadata.Labels, l.Metadata.Annotations = map[string]*string{dibsKey: &label}, map[string]*string{dibsKey: &stored}
	if !keys.IsLock(key) {
		stored = base64.StdEncoding.EncodeToString(value)
		return nil
	}
	lock, err := casstore.Decode(key, value)
	if err != nil || lock.Foreign != nil {
		return err
	}
	l.Spec = new(spec)
	if len(lock.Holders) == 0 {
		return nil
	}
	// client-go counts from when it sees a change, and sees none within a second. No write
	// comes before the second that it shows, so the duration counts from the start of that.
	renewed := time.UnixMicro(lock.Written).UTC()
	*l.Spec = spec{
		HolderIdentity:       new(holderOf(lock)),
		LeaseDurationSeconds: min(renewed.Add(lock.Remaining()).Unix()+1-renewed.Unix(), math.MaxInt32),
		AcquireTime:          time.UnixMicro(lock.Holders[0].Since).UTC().Format(microTime),
		RenewTime:            renewed.Format(microTime),
	}
	return nil
}
